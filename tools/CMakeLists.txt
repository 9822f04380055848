add_subdirectory(cli)
add_subdirectory(tour)
add_subdirectory(bench_tracing)
