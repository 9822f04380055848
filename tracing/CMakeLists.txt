add_subdirectory(call)
