// RecordIO framing.
#include "records/recordio.h"

#include "shard.h"

void batchfeed::fuzz::run(Input& input) {
  read_shard(input.file, Framing::recordio, [](const Bytes& frame) {
    const Bytes payload = recordio::payload(frame);
    return copy_of(payload.data, payload.size);
  });
}
