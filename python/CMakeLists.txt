# The Python package, laid out in BUILD/python as a wheel lays it out, but with links for copies.
if(NOT LOCKSTEP_PYTHON)
  return()
endif()

# The interpreter is asked each time. FindPython remembers the headers of the one before, and so
# fails when the python3 on the PATH changes.
find_program(Python_EXECUTABLE python3 REQUIRED)
execute_process(COMMAND ${Python_EXECUTABLE} -c [[
import sys, sysconfig
if sys.version_info < (3, 11):
    sys.exit(f"{sys.executable} is older than 3.11: use a newer python3, or -DLOCKSTEP_PYTHON=OFF")
print(sysconfig.get_path("include"), sysconfig.get_config_var("EXT_SUFFIX"), sep=";", end="")
]] OUTPUT_VARIABLE python_facts COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT python_facts python_headers module_suffix)

set(package ${CMAKE_CURRENT_BINARY_DIR}/lockstep)
file(GLOB_RECURSE stale ${package}/*.py ${package}/*.pyi)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/lockstep
  lockstep/*.py lockstep/*.pyi lockstep/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lockstep/${file} ${package}/${file} SYMBOLIC)
  list(REMOVE_ITEM stale ${package}/${file})
endforeach()
if(stale)
  file(REMOVE ${stale})
endif()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/lib SYMBOLIC)

# With a dist-info beside the package, its entry points take effect from the build tree too.
set(backend ${PROJECT_SOURCE_DIR}/packaging/wheel_backend.py)
set(dist_info ${CMAKE_CURRENT_BINARY_DIR}/lockstep-${PROJECT_VERSION}.dist-info)
add_custom_command(OUTPUT ${dist_info}/METADATA
  COMMAND ${Python_EXECUTABLE} ${backend} ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS ${backend} ${PROJECT_SOURCE_DIR}/pyproject.toml)

find_path(PYBIND11_INCLUDE_DIR pybind11/pybind11.h REQUIRED)
add_library(lockstep_native MODULE native.cpp)
set_target_properties(lockstep_native PROPERTIES
  OUTPUT_NAME _native PREFIX "" SUFFIX ${module_suffix} LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/lib)
target_include_directories(lockstep_native SYSTEM PRIVATE ${python_headers} ${PYBIND11_INCLUDE_DIR})
target_link_libraries(lockstep_native PRIVATE lockstep::tools)
target_compile_options(lockstep_native PRIVATE -O0)
lockstep_strict_warnings(lockstep_native)

# The package's pure Python and liblockstep.so, which are all that `lockstep.torch` needs.
add_custom_target(lockstep_python_sources DEPENDS ${dist_info}/METADATA lockstep_shared)
add_custom_target(lockstep_python ALL)
add_dependencies(lockstep_python lockstep_python_sources lockstep_native lockstep_products)
