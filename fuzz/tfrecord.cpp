// TFRecord framing, plain and compressed.
#include "records/tfrecord.h"

#include "shard.h"

void batchfeed::fuzz::run(Input& input) {
  if (input.file.size >= tfrecord::kHeader && input.between(0, 1)) {
    // Any length with a good checksum.
    uint8_t* header = input.writable() + input.between(0, input.file.size - tfrecord::kHeader);
    const uint32_t sum = tfrecord::masked_crc(header, 8);
    for (int i = 0; i < 4; ++i) header[8 + i] = sum >> (8 * i);
  }
  read_shard(input.file, Framing::tfrecord, [](const Bytes& frame) {
    const Bytes payload = tfrecord::payload(frame);
    return copy_of(payload.data, payload.size);
  });
}
