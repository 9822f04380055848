find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(tracefuse_cli ${sources})
set_target_properties(tracefuse_cli PROPERTIES OUTPUT_NAME tracefuse)
tracefuse_target_options(tracefuse_cli)
tracefuse_precompile(tracefuse_cli)
# CLI11 and JSON are slow to optimise. But not -O0: the linker would give the libraries these files'
# unoptimised copies of the templates that they share.
target_compile_options(tracefuse_cli PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_definitions(tracefuse_cli PRIVATE TRACEFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tracefuse_cli PRIVATE
  tracefuse_internal absl::flat_hash_map absl::flat_hash_set absl::str_format CLI11::CLI11
  nlohmann_json::nlohmann_json)
set_target_properties(tracefuse_cli PROPERTIES EXPORT_NAME program INSTALL_RPATH $ORIGIN/../lib)
add_executable(tracefuse::program ALIAS tracefuse_cli)

# The viewer's page is compiled in, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS viewer/page.html viewer/style.css viewer/viewer.js)
file(READ viewer/page.html page)
file(READ viewer/style.css STYLE)
file(READ viewer/viewer.js SCRIPT)
file(CONFIGURE OUTPUT viewer_page.inc CONTENT "R\"page(${page})page\"" @ONLY)
target_include_directories(tracefuse_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
