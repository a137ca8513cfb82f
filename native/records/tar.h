// Tar archives: V7, ustar, GNU (long names, binary sizes) and pax.
#pragma once

#include <string_view>

#include "io/stream.h"
#include "records/entries.h"

namespace batchfeed::tar {

constexpr size_t kBlock = 512;

bool is_header(const uint8_t* block);

// An entry is a member other than a folder, with the headers that extend it.
void scan(FileStream& stream, Entries& entries);

struct Member {
  std::string name;  // without a leading "./"
  bool is_file = false;
  Bytes data;
};

// The entries in a run of whole members. Throws BadSample.
std::vector<Member> members(const Bytes& run);

}  // namespace batchfeed::tar
