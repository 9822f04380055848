find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(tracefuse_cli ${sources})
set_target_properties(tracefuse_cli PROPERTIES OUTPUT_NAME tracefuse)
tracefuse_target_options(tracefuse_cli)
# Only the timing loop is hot, and the libraries' headers are slow to optimise.
target_compile_options(tracefuse_cli PRIVATE $<$<CONFIG:Release>:-O0>)
target_compile_definitions(tracefuse_cli PRIVATE TRACEFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tracefuse_cli PRIVATE
  tracefuse_call tracefuse_codegen absl::str_format CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(timing.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
