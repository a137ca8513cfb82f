// The inflater, which must agree with zlib.
#include "io/deflate.h"

#include <zlib.h>

#include "fuzz.h"
#include "io/checksums.h"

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
  check(batchfeed::crc32(file.data, file.size, 7) == ::crc32(7, file.data, file.size),
        "the CRC is zlib's");

  for (const size_t size : {made, static_cast<size_t>(input.between(0, 1 << 16))}) {
    Bytes out;
    const Inflated ours = inflate_zlib(file.data, file.size, out.allocate(size), size);
    const bool accepted = ours.status == Inflater::Status::ended;
    // zlib also refuses a match that reaches beyond the window which the header states.
    if (accepted && file.data[0] == 0x78) check(sound, "what zlib refuses is refused");
    if (!sound) continue;
    check(accepted == (size >= made), "a sound stream needs only room");
    out.size = ours.size;
    check(same(out, expected.data(), std::min(size, made)), "it gives zlib's bytes");
  }
}
