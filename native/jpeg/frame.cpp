#include "jpeg/frame.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace batchfeed::jpeg {
namespace {

constexpr size_t kMaxFile = size_t{1} << 28;  // so that a bit's position fits 32 bits
constexpr int kMaxSide = 65500;               // libjpeg's limit

// Whether the codes fit their lengths, with the one of all ones left unused.
bool is_prefix_code(const uint8_t* counts) {
  int room = 1 << 16;
  for (int i = 0; i < 16; ++i) room -= counts[i] << (15 - i);
  return room > 0;
}

// Each method reads one segment's body, and returns false to decline the file.
class FrameReader {
 public:
  bool segment(uint8_t marker, const uint8_t* body, size_t size) {
    switch (marker) {
      case 0xC0:
      case 0xC1: return start_of_frame(body, size);
      case 0xC4: return codes(body, body + size);
      case 0xDA: return start_of_scan(body, size);
      case 0xDB: return quantisers(body, body + size);
      case 0xDD:
        if (size == 2) frame.restart_interval = static_cast<int>(big_endian16(body));
        return size == 2;
      case 0xE0: jfif_ = jfif_ || (size >= 14 && std::memcmp(body, "JFIF", 5) == 0); return true;
      case 0xEE:
        if (size >= 12 && std::memcmp(body, "Adobe", 5) == 0) adobe_transform_ = body[11];
        return true;
      default: return (marker & 0xF0) == 0xE0 || marker == 0xFE;
    }
  }

  Frame frame;

 private:
  bool start_of_frame(const uint8_t* body, size_t size) {
    if (layout_ || size < 6 || body[0] != 8 || size != 6 + 3U * body[5]) return false;
    layout_ = body + 6;
    frame.height = static_cast<int>(big_endian16(body + 1));
    frame.width = static_cast<int>(big_endian16(body + 3));
    frame.component_count = body[5];
    if (std::min(frame.height, frame.width) < 1) return false;
    if (std::max(frame.height, frame.width) > kMaxSide) return false;
    if (frame.component_count != 1 && frame.component_count != 3) return false;
    const int across = layout_[1] >> 4, down = layout_[1] & 15;
    if (across < 1 || across > 2 || down < 1 || down > 2) return false;
    if (frame.component_count == 1) return true;  // a lone component is never interleaved
    frame.across = across;
    frame.down = down;
    const bool distinct =
        layout_[0] != layout_[3] && layout_[0] != layout_[6] && layout_[3] != layout_[6];
    return distinct && layout_[4] == 0x11 && layout_[7] == 0x11;
  }

  bool codes(const uint8_t* at, const uint8_t* end) {
    while (end - at > 16) {
      const int symbols = std::accumulate(at + 1, at + 17, 0);
      if ((*at & ~0x13) != 0 || symbols > 256 || symbols > end - at - 17) return false;
      const bool ac = *at >= 0x10;
      const auto is_size = [](uint8_t symbol) { return symbol < 16; };
      if (!is_prefix_code(at + 1)) return false;
      if (!ac && !std::all_of(at + 17, at + 17 + symbols, is_size)) return false;
      (ac ? ac_codes_ : dc_codes_)[*at & 3] = at + 1;
      at += 17 + symbols;
    }
    return at == end;
  }

  bool quantisers(const uint8_t* at, const uint8_t* end) {
    while (at < end) {
      const int size = 1 + kCoefficients * (*at >= 0x10 ? 2 : 1);
      if ((*at & ~0x13) != 0 || size > end - at) return false;
      quantisers_[*at & 3] = at;
      at += size;
    }
    return true;
  }

  bool start_of_scan(const uint8_t* body, size_t size) {
    const int count = frame.component_count;
    if (!layout_ || size != 4 + 2U * count || body[0] != count) return false;
    for (int c = 0; c < count; ++c) {
      const uint8_t codes = body[2 + 2 * c], table = layout_[3 * c + 2];
      if (body[1 + 2 * c] != layout_[3 * c] || (codes & ~0x33) != 0 || table > 3) return false;
      Component& component = frame.components[c];
      component.dc_code = dc_codes_[codes >> 4];
      component.ac_code = ac_codes_[codes & 3];
      const uint8_t* values = quantisers_[table];
      if (!component.dc_code || !component.ac_code || !values) return false;
      for (int k = 0; k < kCoefficients; ++k) {
        component.quantisers[k] = static_cast<int16_t>(
            *values >= 0x10 ? big_endian16(values + 1 + 2 * k) : values[1 + k]);
      }
    }
    return std::memcmp(body + size - 3, "\0\x3F\0", 3) == 0 && (count == 1 || is_ycbcr());
  }

  bool is_ycbcr() const {
    if (jfif_) return true;
    return adobe_transform_ < 0 ? layout_[0] != 'R' : adobe_transform_ == 1;
  }

  const uint8_t* layout_ = nullptr;  // each component's name, sampling and quantisation table
  std::array<const uint8_t*, 4> dc_codes_{}, ac_codes_{}, quantisers_{};
  bool jfif_ = false;
  int adobe_transform_ = -1;
};

}  // namespace

std::optional<Frame> read_frame(const Bytes& file) {
  if (file.size > kMaxFile) return std::nullopt;
  FrameReader reader;
  for (size_t at = 2; at + 4 <= file.size;) {
    const uint8_t marker = file.data[at + 1];
    if (file.data[at] != 0xFF || marker == 0xFF || marker == 0) {  // padding, or stray bytes
      ++at;
      continue;
    }
    const size_t size = big_endian16(file.data + at + 2);
    if (size < 2 || at + 2 + size > file.size) break;
    if (!reader.segment(marker, file.data + at + 4, size - 2)) break;
    at += 2 + size;
    if (marker == 0xDA) {
      reader.frame.scan = file.data + at;
      reader.frame.scan_size = file.size - at;
      return reader.frame;
    }
  }
  return std::nullopt;
}

}  // namespace batchfeed::jpeg
