// What the files that exist only on Linux take from its C library, be that glibc or musl.
#pragma once

#include "runtime/core/system.h"

int memcmp(const void* a, const void* b, size_t bytes);
void free(void* memory);
void* dlopen(const char* path, int flags);
void* dlsym(void* library, const char* name);
int open(const char* path, int flags, ...);
long pread(int file, void* to, size_t bytes, long offset);
int close(int file);

enum { SYSTEM_O_RDONLY_CLOEXEC = 02000000, SYSTEM_RTLD_NOW = 2 };
