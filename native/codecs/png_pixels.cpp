// From a PNG's chunks to rows of pixels.
#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "codecs/png.h"
#include "codecs/png_filters.h"
#include "io/checksums.h"
#include "io/deflate.h"

namespace batchfeed::png {
namespace {

constexpr size_t kWord = 8;

[[noreturn]] void damaged(const std::string& cause) {
  throw BadSample("the PNG is damaged: " + cause);
}

// The chunks that the pixels depend on, with their checksums checked.
struct Chunks {
  explicit Chunks(const Bytes& file) {
    for (size_t at = 8; at + 12 <= file.size && !has_end;) {
      const Bytes body{nullptr, file.data + at + 8, big_endian32(file.data + at)};
      const std::string_view name(reinterpret_cast<const char*>(body.data) - 4, 4);
      if (body.size > file.size - at - 12) break;
      at += 12 + body.size;
      has_end = name == "IEND";
      if (name == "IDAT") {
        if (stream.empty()) stream.reserve(file.size - at + body.size);
        stream.insert(stream.end(), body.data, body.data + body.size);
      } else if (!stream.empty() || has_end || (name[0] >= 'a' && name != "tRNS")) {
        continue;
      } else if (name == "tRNS") {
        transparency = body;
      } else if (name != "PLTE" && (name != "IHDR" || body.size != 13)) {
        damaged("it has a chunk that is needed and unknown");
      }
      if (crc32(body.data - 4, 4 + body.size) != big_endian32(body.data + body.size)) {
        damaged("the checksum of " + std::string(name) + " is wrong");
      }
    }
  }

  std::vector<uint8_t> stream;
  Bytes transparency;
  bool has_end = false;
};

// Turns stored rows into pixels of `channels` values, each a byte or a native 16-bit number.
class RowConverter {
 public:
  RowConverter(const Header& header, const Chunks& chunks, int channels, bool as_indices)
      : depth_(header.depth), samples_(header.samples()), channels_(channels) {
    const Bytes& key = chunks.transparency;
    for (int c = 0; c < samples_ && key.size == 2 * static_cast<size_t>(samples_); ++c) {
      key_[c] = static_cast<int>(big_endian16(key.data + 2L * c) % (1 << depth_));
    }
    for (int byte = 0; byte < 256 && depth_ < 8; ++byte) {
      for (int i = 0; i < 8 / depth_; ++i) {
        spread_[byte][i] = byte >> (8 - depth_ * (i + 1)) & ((1 << depth_) - 1);
      }
    }
    if (depth_ < 8) levels_.resize(header.width + kWord);
    const bool has_palette = header.colour_type == kPalette;
    if (has_palette && (header.palette.size == 0 || header.palette.size % 3 != 0)) {
      damaged("it has no palette");
    }
    looks_up_ = !as_indices && (has_palette || depth_ < 8);
    for (size_t level = 0; looks_up_ && level < size_t{1} << depth_; ++level) {
      auto& pixel = table_[level];
      if (!has_palette) {
        pixel[0] = level * 255 / ((1 << depth_) - 1);
        pixel[1] = static_cast<int>(level) == key_[0] ? 0 : 255;
        continue;
      }
      if (3 * level < header.palette.size)
        std::copy_n(header.palette.data + 3 * level, 3, &pixel[0]);
      pixel[3] = level < key.size ? key.data[level] : 255;
    }
  }

  bool changes_nothing() const { return depth_ == 8 && !looks_up_ && channels_ == samples_; }

  // May write a word past the row's end.
  void convert(const uint8_t* from, size_t width, uint8_t* to) {
    if (depth_ < 8) {
      uint8_t* const levels = looks_up_ ? levels_.data() : to;
      const auto* spread = spread_.data();
      for (size_t x = 0, step = 8 / depth_; x < width; x += step) {
        std::memcpy(levels + x, &spread[*from++], kWord);
      }
      from = levels;
    }
    if (looks_up_) {
      const auto* table = table_.data();
      for (size_t x = 0, step = channels_; x < width; ++x)
        std::memcpy(to + x * step, &table[from[x]], 4);
    } else if (depth_ == 16) {
      copy(from, width, reinterpret_cast<uint16_t*>(to));
    } else if (depth_ == 8) {
      copy(from, width, to);
    }
  }

 private:
  // Adds an alpha, if the pixels have room for it, which is 0 where they have the key's colour.
  template <class Value>
  void copy(const uint8_t* from, size_t width, Value* __restrict to) const {
    const auto value = [&](size_t i) {
      return sizeof(Value) == 1 ? from[i] : big_endian16(from + 2 * i);
    };
    const size_t samples = samples_, count = width * samples;
    for (size_t i = 0; channels_ == samples_ && i < count; ++i) to[i] = value(i);
    for (size_t i = 0; channels_ != samples_ && i < count; i += samples) {
      bool is_key = true;
      for (size_t c = 0; c < samples; ++c) is_key &= (*to++ = value(i + c)) == key_[c];
      *to++ = is_key ? 0 : static_cast<Value>(-1);
    }
  }

  int depth_, samples_, channels_;
  bool looks_up_;
  std::array<int, 4> key_{-1};
  std::array<std::array<uint8_t, kWord>, 256> spread_;
  std::array<std::array<uint8_t, 4>, 256> table_{};
  std::vector<uint8_t> levels_;
};

// The pixels that one pass holds. An interlaced file has seven.
struct Pass {
  int top, left, down, across;
};
constexpr Pass kPasses[] = {{0, 0, 1, 1}, {0, 0, 8, 8}, {0, 4, 8, 8}, {4, 0, 8, 4},
                            {0, 2, 4, 4}, {2, 0, 4, 2}, {0, 1, 2, 2}, {1, 0, 2, 1}};

void check_header(const Header& header) {
  constexpr int kDepths[] = {1 | 2 | 4 | 8 | 16, 0, 8 | 16, 1 | 2 | 4 | 8, 8 | 16, 0, 8 | 16};
  const int depth = header.depth;
  if (header.colour_type > 6 || (depth & (depth - 1)) != 0 ||
      (depth & kDepths[header.colour_type]) == 0 || header.methods > 1) {
    damaged("its header makes no sense");
  }
}

}  // namespace

std::vector<uint8_t> compressed_rows(const Bytes& bytes) {
  check_header(read_header(bytes));
  return Chunks(bytes).stream;
}

Image read_pixels(const Bytes& bytes, const Shape& shape, size_t stride, bool as_indices,
                  Scratch& scratch) {
  constexpr size_t kSurplus = 65536;  // some writers leave more data than the rows need
  const Header header = read_header(bytes);
  check_header(header);
  const Chunks chunks(bytes);
  RowConverter converter(header, chunks, shape.channels, as_indices);
  const bool interlaced = header.methods == 1;
  const Pass *const first = kPasses + (interlaced ? 1 : 0), *const end =
                                                                first + (interlaced ? 7 : 1);
  const size_t bits = static_cast<size_t>(header.depth) * header.samples();
  const auto stored_size = [&](size_t width) { return 1 + (width * bits + 7) / 8; };
  const auto width_of = [&](const Pass& pass) {
    return (header.width + pass.across - 1 - pass.left) / pass.across;
  };
  size_t stored = 0;
  for (const Pass* pass = first; pass < end; ++pass) {
    const size_t rows = (header.height + pass->down - 1 - pass->top) / pass->down;
    if (width_of(*pass) > 0) stored += rows * stored_size(width_of(*pass));
  }

  // The pixels, unless they can stay where they are; a pass's row; zeros; and the stored rows.
  const size_t full = stored_size(shape.width);
  const bool in_place = !interlaced && converter.changes_nothing() && stride <= full;
  stride = in_place ? full : (std::max(stride, shape.row_bytes()) + 1) / 2 * 2;  // for 16 bits
  const size_t converted = in_place ? 0 : stride * (shape.height + 1) + 2 * kWord;
  const size_t total = converted + full + stored + kSurplus;
  uint8_t *const memory = scratch.reserve(total), *const zeros = memory + converted;
  uint8_t* from = zeros + full;
  const auto [status, size] =
      inflate_zlib(chunks.stream.data(), chunks.stream.size(), from, stored + kSurplus);
  if (status == Inflater::Status::needs_input && !chunks.has_end) {
    throw BadSample("the PNG is truncated");
  }
  if (status != Inflater::Status::ended) damaged("its compressed data is corrupt");
  if (size < stored) damaged("it has too few rows");
  std::fill_n(zeros, full, 0);

  const Image image{shape, in_place ? from + 1 : memory, stride, memory + total + Scratch::kSlack};
  for (const Pass* pass = first; pass < end; ++pass) {
    const size_t width = width_of(*pass), row_size = stored_size(width);
    const uint8_t* above = zeros;
    for (int64_t row = pass->top; row < shape.height && width > 0; row += pass->down) {
      if (!unfilter(*from, from + 1, above, row_size - 1, (bits + 7) / 8)) {
        damaged("a row has an unknown filter");
      }
      above = from + 1;
      from += row_size;
      uint8_t* const to = image.row(static_cast<int>(row));
      if (!interlaced) {
        if (!in_place) converter.convert(above, width, to);
        continue;
      }
      uint8_t* const pixels = image.row(shape.height);
      converter.convert(above, width, pixels);
      with_pixel_size(shape.pixel_bytes(), [&](auto pixel) {
        for (size_t x = 0; x < width; ++x) {
          std::memcpy(to + (pass->left + x * pass->across) * pixel, pixels + x * pixel, pixel);
        }
      });
    }
  }
  return image;
}

}  // namespace batchfeed::png
