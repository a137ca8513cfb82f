// Our own inflater, which must agree with zlib.
#include "codecs/inflate_runs.h"

#include <zlib.h>

#include "fuzz.h"

void batchfeed::fuzz::run(Input& input) {
  const Bytes& file = input.file;
  static std::vector<uint8_t> expected(1 << 16);
  z_stream stream{};
  inflateInit(&stream);
  stream.next_in = input.writable();
  stream.avail_in = file.size;
  stream.next_out = expected.data();
  stream.avail_out = expected.size();
  const bool sound = inflate(&stream, Z_FINISH) == Z_STREAM_END;
  const size_t made = stream.total_out;
  inflateEnd(&stream);

  for (const size_t size : {made, static_cast<size_t>(input.between(0, 1 << 16))}) {
    Bytes out;
    const bool accepted = inflate_runs(file.data, file.size, out.allocate(size), size);
    if (sound && accepted) check(same(out, expected.data(), made), "it gives zlib's bytes");
  }
}
