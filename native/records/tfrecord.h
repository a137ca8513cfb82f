// TFRecord framing: a length of 8 bytes, its checksum, the payload, and its checksum.
#pragma once

#include "io/stream.h"
#include "records/entries.h"

namespace batchfeed::tfrecord {

constexpr size_t kHeader = 12, kFooter = 4;

uint32_t masked_crc(const uint8_t* data, size_t size);

bool is_header(const uint8_t* bytes);

void scan(FileStream& stream, Entries& entries);

// The payload of a whole record, with both checksums verified. Throws BadSample.
Bytes payload(const Bytes& frame);

}  // namespace batchfeed::tfrecord
