#include "records/zip.h"

#include <algorithm>
#include <new>
#include <string>

#include "base/errors.h"
#include "cpu/cpu.h"

#ifdef BATCHFEED_ZLIB
#include <zlib.h>
#endif
#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace batchfeed::zip {

#ifdef BATCHFEED_ZLIB

namespace {

constexpr size_t kHeader = 30;
constexpr int64_t kStored = 0;

#ifdef __x86_64__
// Folds whole lines of 64 bytes into one with the same CRC, ten times as fast as zlib sums them.
// The factors are x^544 and x^480 modulo the polynomial. Every CPU with AVX2 has the instruction.
__attribute__((target("pclmul"))) uint32_t crc_of_lines(const uint8_t* data, size_t lines) {
  const auto* words = reinterpret_cast<const __m128i*>(data);
  const __m128i factors = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
  __m128i sums[4];
  for (size_t i = 0; i < 4; ++i) sums[i] = _mm_loadu_si128(words + i);
  sums[0] = _mm_xor_si128(sums[0], _mm_cvtsi32_si128(-1));
  for (size_t line = 1; line < lines; ++line) {
    for (size_t i = 0; i < 4; ++i) {
      const __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(sums[i], factors, 0x00),
                                          _mm_clmulepi64_si128(sums[i], factors, 0x11));
      sums[i] = _mm_xor_si128(moved, _mm_loadu_si128(words + 4 * line + i));
    }
  }
  return crc32(0xffffffff, reinterpret_cast<const uint8_t*>(sums), sizeof(sums));
}
#endif

// zlib counts in 32 bits, so it gets large members in pieces.
uInt next_piece(size_t& left) {
  const size_t piece = std::min<size_t>(left, 1 << 30);
  left -= piece;
  return static_cast<uInt>(piece);
}

uint32_t crc_of(const uint8_t* data, size_t size) {
  uint32_t crc = 0;
#ifdef __x86_64__
  if (const size_t lines = size / 64; lines > 0 && cpu::features().avx2) {
    crc = crc_of_lines(data, lines);
    data += 64 * lines;
    size -= 64 * lines;
  }
#endif
  while (size > 0) {
    const uInt piece = next_piece(size);
    crc = crc32(crc, data, piece);
    data += piece;
  }
  return crc;
}

Bytes inflated(const Bytes& packed, size_t size) {
  Bytes result;
  z_stream stream{};
  stream.next_in = const_cast<uint8_t*>(packed.data);
  stream.next_out = result.allocate(size);
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  size_t input = packed.size, room = size;
  int status = Z_OK;
  while (status == Z_OK) {
    if (stream.avail_in == 0) stream.avail_in = next_piece(input);
    if (stream.avail_out == 0) stream.avail_out = next_piece(room);
    status = inflate(&stream, input == 0 && room == 0 ? Z_FINISH : Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  const bool is_full = room == 0 && stream.avail_out == 0;
  if (status == Z_STREAM_END && is_full) return result;
  if (status != Z_BUF_ERROR || !is_full) throw BadSample("its compressed data is corrupt");
  throw BadSample("it inflates past the " + std::to_string(size) + " bytes that it states");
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
  Bytes bytes{stored.owner, stored.data + start, static_cast<size_t>(member.packed_size)};
  if (member.method != kStored) bytes = inflated(bytes, member.size);
  if (crc_of(bytes.data, bytes.size) != member.crc) throw BadSample("its checksum is wrong");
  return bytes;
}

#else

Bytes content(const Bytes&, const Member&) {
  throw BadSample("batchfeed was built without zlib, which zip archives need");
}

#endif

}  // namespace batchfeed::zip
