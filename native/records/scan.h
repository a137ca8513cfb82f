// The one pass over a record file that its index is made from.
#pragma once

#include "io/stream.h"
#include "records/entries.h"

namespace batchfeed {

enum class Framing : uint8_t { tfrecord, recordio, tar };

Framing framing_named(const std::string& name);

struct Scanned {
  Entries entries;
  Restarts restarts;
};

// Compression is found from the content. Damage becomes entries; a file that cannot be read at
// all is a BadSample. `report` is as for FileStream.
Scanned scan_file(const std::string& path, Framing framing, std::function<void(int64_t)> report);

}  // namespace batchfeed
