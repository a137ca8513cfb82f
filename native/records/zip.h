// The members of a zip archive. Its directory is read in Python: see storage/zips.py.
#pragma once

#include "base/bytes.h"

namespace batchfeed::zip {

// What the directory says of a member.
struct Member {
  int64_t method, packed_size, size, crc;
};

// A member's content, checked, from the bytes that begin at its local header. Throws BadSample.
Bytes content(const Bytes& stored, const Member& member);

}  // namespace batchfeed::zip
