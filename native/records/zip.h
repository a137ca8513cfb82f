// The members of a zip archive. Its directory is read in Python: see storage/zips.py.
#pragma once

#include "base/bytes.h"

namespace batchfeed::zip {

// What the directory says of a member.
struct Member {
  static constexpr size_t kFacts = 5;

  explicit Member(const int64_t* facts)
      : method(facts[0]),
        packed_size(facts[1]),
        size(facts[2]),
        crc(facts[3]),
        name_crc(facts[4]) {}
  bool is_deflated() const { return method != 0; }
  int64_t method, packed_size, size, crc, name_crc;
};

// A member's content, checked, from the bytes that begin at its local header. Throws BadSample.
Bytes content(const Bytes& stored, const Member& member);

}  // namespace batchfeed::zip
