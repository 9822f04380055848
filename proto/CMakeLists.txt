find_package(Protobuf REQUIRED)

foreach(schema graph onnx saved_model)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${schema}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
            proto/${schema}.proto
    DEPENDS ${schema}.proto)
  list(APPEND generated ${stem}.cc)
endforeach()

find_program(FLATC flatc REQUIRED)
foreach(schema jax_export tflite)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/${schema}_generated.h)
  add_custom_command(
    OUTPUT ${header}
    COMMAND ${FLATC} --cpp -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${schema}.fbs
    DEPENDS ${schema}.fbs)
  list(APPEND generated ${header})
endforeach()

add_library(tracefuse_proto STATIC ${generated})
target_include_directories(tracefuse_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_link_libraries(tracefuse_proto PUBLIC protobuf::libprotobuf)
