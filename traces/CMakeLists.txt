find_package(LibArchive REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

lockstep_library(traces HOT PUBLIC lockstep_tuner PRIVATE LibArchive::LibArchive)
target_include_directories(lockstep_traces SYSTEM PRIVATE
  ${PROTOZERO_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})
