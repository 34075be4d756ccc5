# lockstep_embed(<target> <function> [file...])
# Builds the files into `target`, which then has, in namespace lockstep,
#   std::span<const EmbeddedFile> <function>();
# Declare it where it is used; base/embedded.hpp has the type. The files may be generated.
function(lockstep_embed target function)
  set(assembly "")
  set(entries "")
  set(index 0)
  foreach(file IN LISTS ARGN)
    cmake_path(GET file FILENAME name)
    set(symbol lockstep_${function}_${index})
    string(APPEND assembly
      "asm(R\"(.pushsection .rodata\n.balign 4096\n${symbol}: .incbin \"${file}\"\n"
      "${symbol}_end: .byte 0\n.popsection)\");\n"
      "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[], ${symbol}_end[];\n")
    string(APPEND entries "      {\"${name}\", {${symbol}, ${symbol}_end}},\n")
    math(EXPR index "${index} + 1")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${function}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include <span>
#include <vector>

#include "base/embedded.hpp"

@assembly@
namespace lockstep {
std::span<const EmbeddedFile> @function@() {
  static const std::vector<EmbeddedFile> files{
@entries@  };
  return files;
}
}  // namespace lockstep
]])
  target_sources(${target} PRIVATE ${source})
  # ccache declines to cache a file with .incbin, so it stays out of unity batches.
  set_source_files_properties(${source} PROPERTIES
    OBJECT_DEPENDS "${ARGN}" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
