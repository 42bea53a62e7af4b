// Portable wrappers of the operating system calls that the command-line tools use.
#pragma once

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/io/input_file.h"

namespace octavo::io {

// Returns the arguments after the program name, in UTF-8.
std::vector<std::string> get_utf8_arguments(int argc, char** argv);

// Opens /dev/null for each closed standard stream. Otherwise the next opened file would reuse the descriptor and
// receive printed text.
void reserve_standard_streams();

// Duplicates stdin or stdout as a binary stream. Returns null and sets errno on failure.
File reopen_standard_stream(std::FILE* stream);

// Throws an Error if anything that was printed could not be written.
void flush_standard_output();

bool is_terminal(std::FILE* stream);

// Whether the user may write to the file.
bool is_writable(const std::string& path);

// The device number and the file's index on that device.
using FileId = std::pair<uint64_t, uint64_t>;

// Follows links. Empty if the file does not exist, or its file system has no indexes.
std::optional<FileId> get_file_id(const std::string& path);

// Returns the next byte without consuming it, or EOF. Throws an Error that names `path` if reading fails.
int peek_byte(std::FILE* file, const std::string& path);

// fseek and ftell with 64-bit offsets. For a pipe they return false and -1.
bool seek_file(std::FILE* file, int64_t offset, int origin = SEEK_SET);
int64_t get_file_offset(std::FILE* file);

// Loads a shared library from the executable's search path, and never unloads it. Returns the address of `symbol`, or
// sets `error_message` and returns null.
void* load_module_function(const char* module_name, const char* symbol, std::string& error_message);

// Returns $TMPDIR, or else /var/tmp, since /tmp is often in memory. On Windows, returns the user's temporary directory.
std::string get_large_file_temporary_directory();

// Creates an unbuffered private file that the system deletes when it is closed. Returns null and sets errno on failure.
File create_anonymous_file(const std::string& directory);

// By default glibc unmaps freed blocks of a few megabytes immediately, and the next small image then incurs a page
// fault for each page.
void raise_heap_trim_threshold();

// Starts writing the file's dirty pages asynchronously, which shortens sync_to_disk().
void start_writeback(std::FILE* file);

// Returns false and sets errno on failure.
bool sync_to_disk(std::FILE* file);

}  // namespace octavo::io
