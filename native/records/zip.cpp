#include "records/zip.h"

#include <string>

#include "base/errors.h"
#include "io/checksums.h"
#include "io/deflate.h"

namespace batchfeed::zip {
namespace {

constexpr size_t kHeader = 30;

Bytes inflated(const Bytes& packed, size_t size) {
  Bytes result;
  Inflater inflater;
  inflater.input = packed.data;
  inflater.input_size = packed.size;
  inflater.history = inflater.next = result.allocate(size);
  inflater.end = inflater.next + size;
  const Inflater::Status status = inflater.run_to_end();
  if (status == Inflater::Status::ended && inflater.next == inflater.end) return result;
  if (status != Inflater::Status::needs_room) throw BadSample("its compressed data is corrupt");
  throw BadSample("it inflates past the " + std::to_string(size) + " bytes that it states");
}

// Some writers give the header's copy of a name other slashes, or another encoding.
bool is_named(const uint8_t* name, size_t size, int64_t name_crc) {
  uint32_t sum = 0;
  for (size_t i = 0; i < size; ++i) {
    if (name[i] >= 0x80) return true;
    const uint8_t letter = name[i] == '\\' ? '/' : name[i];
    sum = crc32(&letter, 1, sum);
  }
  return sum == name_crc;
}

}  // namespace

Bytes content(const Bytes& stored, const Member& member) {
  require(member.packed_size >= 0 && member.size >= 0, "a size cannot be negative");
  if (stored.size < kHeader || little_endian32(stored.data) != 0x04034b50) {
    throw BadSample("no member starts here");
  }
  const uint32_t lengths = little_endian32(stored.data + 26);  // of the name and the extra field
  const size_t start = kHeader + (lengths & 0xffff) + (lengths >> 16);
  if (start + member.packed_size > stored.size) {
    throw BadSample("it is cut off, or overlaps the next member");
  }
  // No checksum covers the directory, where a changed name could give a sample another class.
  if (!is_named(stored.data + kHeader, lengths & 0xffff, member.name_crc)) {
    throw BadSample("its header and the archive's directory give it different names");
  }
  Bytes bytes{stored.owner, stored.data + start, static_cast<size_t>(member.packed_size)};
  if (member.is_deflated()) bytes = inflated(bytes, member.size);
  if (crc32(bytes.data, bytes.size) != member.crc) throw BadSample("its checksum is wrong");
  return bytes;
}

}  // namespace batchfeed::zip
