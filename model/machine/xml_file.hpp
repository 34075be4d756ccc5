// An XML file while it is read: its elements, and messages that name their lines.
#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::xml {

class File {
 public:
  /// `origin` must outlive it. Throws BadInput.
  File(std::string_view text, std::string_view origin);

  pugi::xml_node root() const { return document_.document_element(); }
  int line_of(pugi::xml_node node) const { return line_at(node.offset_debug()); }

  /// Refuses the file unless the attribute is a whole number in that range.
  int integer(pugi::xml_node node, const char* name, int least, int most) const;

  /// "origin:line: text"
  std::string message_at(pugi::xml_node node, std::string_view text) const;
  [[noreturn]] void refuse(pugi::xml_node node, std::string_view problem) const;

 private:
  int line_at(std::ptrdiff_t offset) const;

  std::string_view origin_;
  std::vector<std::ptrdiff_t> line_ends_;
  pugi::xml_document document_;
};

}  // namespace lockstep::xml
