# The shared libraries. Each exports what exports.map lists, and nothing else.

# Programs keep working from release to release, so this does not follow the project's version.
set(soversion 1)

function(lockstep_shared_library target public_name file_name)
  add_library(${target} SHARED ${ARGN})
  lockstep_expose_headers(${target} PRIVATE)
  lockstep_strict_warnings(${target})
  add_library(lockstep::${public_name} ALIAS ${target})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${target} INTERFACE cxx_std_17)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} EXPORT_NAME ${public_name}
    VERSION ${PROJECT_VERSION} SOVERSION ${soversion} LINK_DEPENDS ${exports})
  # nodelete: the threads that ncclGetUniqueId starts may outlive a dlclose.
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports} LINKER:-Bsymbolic LINKER:-z,nodelete)
endfunction()

add_subdirectory(client)

lockstep_shared_library(lockstep_shared lockstep lockstep communicator.cpp plan.cpp)
target_link_libraries(lockstep_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,lockstep_runtime>)

# A folder for LD_LIBRARY_PATH and -L, in which the vendors' names lead to our library.
set(drop_in ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lockstep)
file(MAKE_DIRECTORY ${drop_in})
foreach(name IN ITEMS librccl.so.1 librccl.so libnccl.so.2 libnccl.so liblockstep.so.${soversion})
  file(CREATE_LINK ../liblockstep.so.${soversion} ${drop_in}/${name} SYMBOLIC)
endforeach()

# The full API is a library of its own, so that liblockstep.so needs neither SimGrid nor Ceres.
file(GLOB tools CONFIGURE_DEPENDS tools/*.cpp)
lockstep_shared_library(lockstep_shared_tools tools lockstep-tools ${tools})
target_link_libraries(lockstep_shared_tools PRIVATE lockstep_tasks ${CMAKE_DL_LIBS})
# It takes a little of the runtime, for sweeps, and must not offer a second copy of the C interface.
target_link_options(lockstep_shared_tools PRIVATE LINKER:--exclude-libs,ALL)
# It only passes on what others have worked out, and would cost more to optimise than to run.
target_compile_options(lockstep_shared_tools PRIVATE -O0)

if(TARGET lockstep_simulator)
  lockstep_shared_library(lockstep_shared_sim sim lockstep-sim simulate.cpp)
  target_link_libraries(lockstep_shared_sim PRIVATE lockstep_shared_tools)
  set_target_properties(lockstep_shared_sim PROPERTIES INSTALL_RPATH $ORIGIN)
endif()
