#include "records/tfrecord.h"

#include "base/errors.h"
#include "records/crc32c.h"

namespace batchfeed::tfrecord {
namespace {

uint64_t length_in(const uint8_t* header) {
  return uint64_t{little_endian32(header + 4)} << 32 | little_endian32(header);
}

bool fits(const FileStream& stream, const uint8_t* header) {
  const uint64_t length = length_in(header);
  return length <= kLargestEntry - kHeader - kFooter && stream.may_hold(kHeader + length + kFooter);
}

// Moves to the next place that holds a sound header, or to the end.
bool find_header(FileStream& stream) {
  while (stream.skip(1)) {
    const uint8_t* header = stream.peek(kHeader);
    if (header != nullptr && fits(stream, header) && is_header(header)) return true;
  }
  return false;
}

}  // namespace

uint32_t masked_crc(const uint8_t* data, size_t size) {
  const uint32_t sum = crc32c(data, size);
  return (sum >> 15 | sum << 17) + 0xA282EAD8;
}

bool is_header(const uint8_t* bytes) { return masked_crc(bytes, 8) == little_endian32(bytes + 8); }

void scan(FileStream& stream, Entries& entries) {
  while (stream.peek(1) != nullptr) {
    const int64_t start = stream.position();
    const uint8_t* header = stream.peek(kHeader);
    if (header == nullptr) {
      stream.skip_to_end();
      entries.add_damage(start, cut_off_at(stream.position()));
      return;
    }
    const uint64_t length = length_in(header);
    if (!is_header(header)) {
      const bool found = find_header(stream);
      entries.add_damage(
          start, "the checksum of its length is wrong" + resuming_at(stream.position(), found));
    } else if (!fits(stream, header)) {
      const bool found = find_header(stream);
      entries.add_damage(start, "it claims " + std::to_string(length) + " bytes, but " +
                                    (found ? "that cannot be" + resuming_at(stream.position(), true)
                                           : cut_off_at(stream.position())));
    } else if (stream.skip(static_cast<int64_t>(kHeader + length + kFooter))) {
      entries.add(start, stream.position());
    } else {
      entries.add_damage(start, cut_off_at(stream.position()));
    }
  }
}

Bytes payload(const Bytes& frame) {
  if (frame.size < kHeader + kFooter || !is_header(frame.data) ||
      length_in(frame.data) != frame.size - kHeader - kFooter) {
    throw BadSample("its header has changed since the file was indexed");
  }
  Bytes bytes{frame.owner, frame.data + kHeader, frame.size - kHeader - kFooter};
  if (masked_crc(bytes.data, bytes.size) != little_endian32(bytes.data + bytes.size)) {
    throw BadSample("the checksum of its data is wrong");
  }
  return bytes;
}

}  // namespace batchfeed::tfrecord
