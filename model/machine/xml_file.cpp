#include "model/machine/xml_file.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"

namespace lockstep::xml {

File::File(std::string_view text, std::string_view origin) : origin_(origin) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n' || (text[i] == '\r' && !text.substr(i).starts_with("\r\n")))
      line_ends_.push_back(static_cast<std::ptrdiff_t>(i));
  }
  const pugi::xml_parse_result result = document_.load_buffer(text.data(), text.size());
  if (!result)
    throw BadInput("{}:{}: malformed XML: {}", origin, line_at(result.offset),
                   result.description());
}

int File::line_at(std::ptrdiff_t offset) const {
  return static_cast<int>(std::ranges::lower_bound(line_ends_, offset) - line_ends_.begin()) + 1;
}

std::string File::message_at(pugi::xml_node node, std::string_view text) const {
  return fmt::format("{}:{}: {}", origin_, line_of(node), text);
}

void File::refuse(pugi::xml_node node, std::string_view problem) const {
  throw BadInput("{}", message_at(node, problem));
}

int File::integer(pugi::xml_node node, const char* name, int least, int most) const {
  const char* text = node.attribute(name).value();
  char* end = nullptr;
  // NCCL writes some integers in hexadecimal.
  const long value = std::strtol(text, &end, std::string_view(text).starts_with("0x") ? 16 : 10);
  if (end == text || *end != '\0' || value < least || value > most) {
    refuse(node, fmt::format("<{}> needs {} to be a whole number from {} to {}, not '{}'",
                             node.name(), name, least, most, text));
  }
  return static_cast<int>(value);
}

}  // namespace lockstep::xml
