# How the project's own code is compiled, and how a folder becomes a target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Most compile time goes on libraries' headers, which a unity batch parses once.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()

function(lockstep_strict_warnings target)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wconversion -Wno-sign-conversion -Wshadow -Wno-missing-field-initializers
    # In a unity batch, g++ takes each source file for a header.
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>
    $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
endfunction()

# For a target that declares another project's C functions itself, with int in place of their
# enumerations. The calls are right, but UndefinedBehaviorSanitizer compares the names of types.
function(lockstep_calls_foreign_functions target)
  if(LOCKSTEP_SANITIZE MATCHES "undefined")
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  endif()
endfunction()

# Eigen allocates in another way under AddressSanitizer, and the system's Ceres would free that wrongly.
macro(lockstep_link_ceres target)
  find_package(Ceres REQUIRED QUIET)
  target_link_libraries(${target} PRIVATE Ceres::ceres)
  if(LOCKSTEP_SANITIZE MATCHES "address")
    target_compile_definitions(${target} PRIVATE EIGEN_MALLOC_ALREADY_ALIGNED=1)
  endif()
endmacro()

# Lets `target` and its users include "<folder>/x.hpp" for the current folder, and for no other:
# the folder is linked into an include root of its own, so a wrong dependency fails to compile.
function(lockstep_expose_headers target scope)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(root ${PROJECT_BINARY_DIR}/roots/${target})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# lockstep_library(<name> [HOT] [SOURCES file...] [PUBLIC lib...] [PRIVATE lib...])
# Makes the static library lockstep_<name>, by default from every .cpp under the current folder.
# HOT code is optimised in debug builds too, which keeps the tests quick.
function(lockstep_library name)
  cmake_parse_arguments(arg "HOT" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(lockstep_${name} STATIC ${arg_SOURCES})
  target_link_libraries(lockstep_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  lockstep_expose_headers(lockstep_${name} PUBLIC)
  lockstep_strict_warnings(lockstep_${name})
  if(arg_HOT)
    target_compile_options(lockstep_${name} PRIVATE $<$<CONFIG:Debug>:-O1>)
  endif()
endfunction()

# Adds each folder directly under `parent` that has a CMakeLists.txt.
function(lockstep_add_subdirectories parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
