foreach(folder IN ITEMS model tuner runtime)
  add_test(NAME includes_of_${folder}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/includes-run-one-way ${PROJECT_SOURCE_DIR}/${folder})
endforeach()
