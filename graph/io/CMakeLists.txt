find_package(PkgConfig REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET GLOBAL libzip)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)
find_library(LEVELDB_LIBRARY leveldb REQUIRED)

tracefuse_library(io
  GLOB *.cc */*.cc */ops/*.cc
  PUBLIC tracefuse_graph
  PRIVATE tracefuse_proto absl::str_format PkgConfig::zip PkgConfig::isal ${LEVELDB_LIBRARY})
tracefuse_precompile(tracefuse_io)

# Like the op library, the formats' tables are much code that runs once per node.
file(GLOB table_sources CONFIGURE_DEPENDS foreign/*.cc stablehlo/*.cc */ops/*.cc)
set_source_files_properties(${table_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Oz>)
# LevelDB is built without RTTI, so a class derived from one of its own must be too.
set_source_files_properties(tensorflow/checkpoint.cc PROPERTIES
  COMPILE_OPTIONS -fno-rtti SKIP_PRECOMPILE_HEADERS ON)
# With this, FlexBuffers needs only its headers. It concerns numbers in strings, which are not read.
set_source_files_properties(tflite/options.cc PROPERTIES
  COMPILE_DEFINITIONS FLATBUFFERS_LOCALE_INDEPENDENT=0)
