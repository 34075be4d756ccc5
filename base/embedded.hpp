// Files that the build puts inside the libraries (see cmake/embed.cmake).
#pragma once

#include <string_view>

namespace lockstep {

struct EmbeddedFile {
  std::string_view name;  ///< without its folder
  std::string_view contents;
};

}  // namespace lockstep
