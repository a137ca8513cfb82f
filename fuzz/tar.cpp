// Tar archives, plain and compressed.
#include "records/tar.h"

#include <cstring>
#include <numeric>

#include "shard.h"

void batchfeed::fuzz::run(Input& input) {
  constexpr size_t kChecksum = 148, kMagic = 257;
  for (size_t at = 0; at + tar::kBlock <= input.file.size; at += tar::kBlock) {
    uint8_t* block = input.writable() + at;
    if (block[kMagic] != 'u') continue;
    std::memset(block + kChecksum, ' ', 8);
    const unsigned sum = std::accumulate(block, block + tar::kBlock, 0U);
    std::snprintf(reinterpret_cast<char*>(block + kChecksum), 8, "%06o", sum);
  }
  read_shard(input.file, Framing::tar, [](const Bytes& run) {
    for (const tar::Member& member : tar::members(run)) copy_of(member.data.data, member.data.size);
    return true;
  });
}
