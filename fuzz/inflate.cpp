// Random access into gzip and zlib files, which must give what one pass gives.
#include "shard.h"

void batchfeed::fuzz::run(Input& input) {
  const std::string path = on_disk(input.file);
  const File file(path);
  Inflation inflation(file);
  static std::vector<uint8_t> content(1 << 19);
  const size_t size = inflation.read(content.data(), content.size());
  if (size == 0 || size == content.size()) return;
  const Restarts restarts = inflation.finish();
  const int64_t firsts[] = {0, static_cast<int64_t>(restarts.points.size())};
  const Shards shards({path}, firsts, restarts.points.data(), restarts.windows.data());
  for (int reads = 0; reads < 3; ++reads) {
    const int offset = input.between(0, size - 1), length = input.between(0, size - offset);
    const auto part = extent_of(shards, offset, length);
    check(part || !inflation.failure().empty(), "a sound file can be read anywhere");
    check(!part || same(*part, &content[offset], length), "it gives the same bytes");
  }
}
