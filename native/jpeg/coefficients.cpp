#include "jpeg/coefficients.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "cpu/cpu.h"
#include "jpeg/block_reader.h"
#include "jpeg/machine.h"
#include "kernels/kernels.h"

namespace batchfeed::jpeg {

void damaged(const char* cause) { throw BadSample(std::string("the JPEG is damaged: ") + cause); }

namespace {

// Each scan of a progressive file visits the whole image, and a scan can be ten bytes long.
constexpr int kMaxScans = 256;
constexpr size_t kPadding = 512;  // more than a block can take, so the end is checked between them

int divided_up(int number, int divisor) { return (number + divisor - 1) / divisor; }

// Frames of Motion JPEG leave out their tables, and mean those of the standard's annex K: two for
// DC and two for AC. The AC symbols that are not listed have the longest codes, in rising order.
constexpr auto kStandardCodes = [] {
  std::array<std::array<uint8_t, 16 + 162>, 4> codes{
      {{0, 1, 5, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11},
       {0, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11},
       {0,   2,   1,   3,  3,  2,  4,   3,   5,  5,  4,   4,   0,  0,  1,  125, 1,  2,
        3,   0,   4,   17, 5,  18, 33,  49,  65, 6,  19,  81,  97, 7,  34, 113, 20, 50,
        129, 145, 161, 8,  35, 66, 177, 193, 21, 82, 209, 240, 36, 51, 98, 114, 130},
       {0,   2,   1,   2,  4,  4,  3,  4,   7,  5,  4,   4,   0,  1,  2,  119, 0,   1,  2,  3,
        17,  4,   5,   33, 49, 6,  18, 65,  81, 7,  97,  113, 19, 34, 50, 129, 8,   20, 66, 145,
        161, 177, 193, 9,  35, 51, 82, 240, 21, 98, 114, 209, 10, 22, 36, 52,  225, 37, 241}}};
  for (size_t ac = 2; ac < 4; ++ac) {
    auto& code = codes[ac];
    const size_t listed = code.size() - code[15];
    for (size_t symbol = 0, at = listed; symbol < 256; ++symbol) {
      bool is_new = symbol % 16 >= 1 && symbol % 16 <= 10;
      for (size_t i = 16; i < listed; ++i) is_new = is_new && code[i] != symbol;
      if (is_new) code[at++] = symbol;
    }
  }
  return codes;
}();

class FileReader {
 public:
  FileReader(const Bytes& file, const Shape& shape, int rows, Scratch& memory)
      : at_(file.data + 2),
        end_(file.data + file.size),
        shape_(shape),
        rows_(rows),
        memory_(memory) {}

  Coefficients read() {
    for (uint8_t marker = 0; !is_complete_ && (marker = next_marker()) != 0xD9;) {
      if (marker == 1 || (marker & 0xF8) == 0xD0) continue;  // these have no body
      if (end_ - at_ < 2 || end_ - at_ < big_endian16(at_)) truncated();
      expect(big_endian16(at_) >= 2 || marker >= 0xE0 || marker == 0xDC);
      const uint8_t* body = at_ + 2;
      at_ += std::max(big_endian16(at_), 2U);
      segment(marker, body, at_ - body);
    }
    for (const Band& band : result_.bands) expect(band.missing_bits[0] >= 0, "it lacks a colour");
    expect(scans_ > 0);
    return std::move(result_);
  }

 private:
  // A component's part in a scan.
  struct Part {
    Band* band;
    int across, down;
    SymbolCode dc, ac;
    unsigned prediction;
  };

  uint8_t next_marker() {
    for (;;) {
      at_ = static_cast<const uint8_t*>(std::memchr(at_, 0xFF, end_ - at_));
      if (!at_ || end_ - at_ < 2) truncated();
      ++at_;
      if (*at_ != 0 && *at_ != 0xFF) return *at_++;
    }
  }

  // Null if there is none. Progressive files never mean the standard's.
  const uint8_t* code(int is_ac, int number) const {
    const uint8_t* const own = codes_[is_ac][number];
    return own || progressive_ || number > 1 ? own : kStandardCodes[2 * is_ac + number].data();
  }

  void segment(uint8_t marker, const uint8_t* body, size_t size) {
    const uint8_t* const end = body + size;
    if (marker >= 0xC0 && marker <= 0xC2) {
      progressive_ = marker == 0xC2;
      start_of_frame(body, size);
    } else if (marker == 0xC4) {
      for (; body < end; body += std::accumulate(body + 1, body + 17, 17)) {
        expect(end - body > 16 && (*body & ~0x13) == 0);
        expect(std::accumulate(body + 1, body + 17, 0) <=
               std::min<ptrdiff_t>(end - body - 17, 256));
        codes_[*body >> 4][*body & 3] = body + 1;
      }
    } else if (marker == 0xDB) {
      for (; body < end; body += 1 + kCoefficients * (*body >= 0x10 ? 2 : 1)) {
        expect((*body & 15) < 4 && end - body > kCoefficients * (*body >= 0x10 ? 2L : 1L));
        quantisers_[*body & 3] = body;
      }
    } else if (marker == 0xDD) {
      expect(size == 2);
      restart_interval_ = static_cast<int>(big_endian16(body));
    } else if (marker == 0xDA) {
      start_of_scan(body, size);
    } else if (marker == 0xE0) {
      jfif_ = jfif_ || (size >= 14 && std::memcmp(body, "JFIF", 5) == 0);
    } else if (marker == 0xEE) {
      if (size >= 12 && std::memcmp(body, "Adobe", 5) == 0) adobe_transform_ = body[11];
    } else {
      expect((marker & 0xF0) == 0xE0 || marker == 0xFE || marker == 0xDC || marker == 0xCC,
             "it has an unknown marker");
    }
  }

  void start_of_frame(const uint8_t* body, size_t size) {
    auto& [bands, across, down, colours] = result_;
    expect(bands.empty() && size >= 6 && body[0] == 8 && size == 6 + 3U * body[5]);
    expect(static_cast<int>(big_endian16(body + 1)) == shape_.height &&
               static_cast<int>(big_endian16(body + 3)) == shape_.width,
           "its headers disagree on the size");
    const int count = body[5];
    expect(count == 1 || count == 3 || count == 4);
    for (const uint8_t* at = body + 6; at < body + size; at += 3) {
      Band band{at[0], at[1] >> 4, at[1] & 15, at[2]};
      expect(std::min(band.across, band.down) >= 1 && std::max(band.across, band.down) <= 4);
      if (count == 1) band.across = band.down = 1;  // a lone component is never interleaved
      band.missing_bits.fill(-1);
      across = std::max(across, band.across);
      down = std::max(down, band.down);
      bands.push_back(band);
    }
    mcu_columns_ = divided_up(shape_.width, 8 * across);
    mcu_rows_ = divided_up(std::min(rows_, shape_.height), 8 * down);
    const auto blocks_of = [&](const Band& band) {
      return static_cast<size_t>(mcu_columns_) * mcu_rows_ * band.across * band.down;
    };
    size_t blocks = BlockRow::kGroup;
    for (const Band& band : bands) blocks += blocks_of(band);
    // Each block takes a bit at least, so a small file cannot claim much memory.
    if (blocks / 16 > static_cast<size_t>(end_ - at_) + 16) damaged("its data ends early");
    const size_t bytes = blocks * (sizeof(uint64_t) + kCoefficients * sizeof(int16_t));
    uint8_t* const memory = memory_.reserve(bytes + (end_ - at_) + kPadding);
    unstuffed_ = std::fill_n(memory, bytes, 0);
    auto* nonzero = reinterpret_cast<uint64_t*>(memory);
    auto* coefficients = reinterpret_cast<int16_t*>(nonzero + blocks);
    for (Band& band : bands) {
      band.columns = mcu_columns_ * band.across;
      band.nonzero = nonzero;
      band.coefficients = coefficients;
      nonzero += blocks_of(band);
      coefficients += blocks_of(band) * kCoefficients;
    }
  }

  Colours colours() const {
    const auto& bands = result_.bands;
    if (bands.size() == 1) return Colours::grey;
    if (bands.size() == 4) return adobe_transform_ > 0 ? Colours::ycck : Colours::cmyk;
    const bool named = bands[0].name == 'R' && bands[1].name == 'G' && bands[2].name == 'B';
    return !jfif_ && (adobe_transform_ < 0 ? named : adobe_transform_ == 0) ? Colours::rgb
                                                                            : Colours::ycc;
  }

  void start_of_scan(const uint8_t* body, size_t size) {
    auto& bands = result_.bands;
    expect(++scans_ <= kMaxScans, "it has over 256 scans");
    expect(size >= 6 && size == 4 + 2U * body[0] && body[0] <= bands.size());
    count_ = body[0];
    if (scans_ == 1) {
      result_.colours = colours();
      is_complete_ = !progressive_ && count_ == bands.size();
    }
    const uint8_t* tail = progressive_ ? body + size - 3 : reinterpret_cast<const uint8_t*>("\0?");
    const int first = tail[0], last = tail[1], before = tail[2] >> 4, shift = tail[2] & 15;
    expect(!progressive_ || (first == 0 ? last == 0 : first <= last && count_ == 1));
    expect(last <= kLast && shift <= 13 && (before == 0 || shift == before - 1));
    for (size_t i = 0, taken = 0; i < count_; ++i) {
      size_t c = 0;  // some files give all components one name
      while (c < bands.size() && (bands[c].name != body[1 + 2 * i] || (taken >> c & 1) != 0)) ++c;
      expect(c < bands.size());
      taken |= size_t{1} << c;
      Band& band = bands[c];
      if (band.missing_bits[0] < 0) take_quantisers(band);
      expect(first == 0 || band.missing_bits[0] >= 0, "its scans are out of order");
      for (int k = first; k <= last; ++k) {
        expect(before == std::max<int>(band.missing_bits[k], 0), "its scans are out of order");
        band.missing_bits[k] = static_cast<int8_t>(shift);
      }
      Part& part = parts_[i];
      part.band = &band;
      part.across = count_ > 1 ? band.across : 1;
      part.down = count_ > 1 ? band.down : 1;
      const int dc = body[2 + 2 * i] >> 4, ac = body[2 + 2 * i] & 15;
      if (first == 0 && before == 0) part.dc.define(code(0, dc), 15);
      if (last > 0) part.ac.define(code(1, ac), 255);
    }
    cpu::with_fast_shifts<read_scan>(this, BlockReader{unstuffed_, 0, 0, false, first, last, shift},
                                     before > 0);
  }

  void take_quantisers(Band& band) const {
    expect(band.table < 4 && quantisers_[band.table], "it lacks a quantisation table");
    const uint8_t* values = quantisers_[band.table];
    for (int k = 0; k < kCoefficients; ++k) {
      band.quantisers[k] =
          static_cast<int16_t>(*values >= 0x10 ? big_endian16(values + 1 + 2 * k) : values[1 + k]);
    }
  }

  // Copies the data up to the next marker, without its stuffed bytes, and gives its size.
  __attribute__((noinline)) size_t unstuff() {
    uint8_t* to = unstuffed_;
    for (;; *to++ = 0xFF) {
      kernels().unstuff(at_, end_, to);
      while (at_ < end_ && *at_ != 0xFF) *to++ = *at_++;
      while (end_ - at_ > 1 && at_[1] == 0xFF) ++at_;
      if (end_ - at_ < 2 || at_[1] != 0) break;
      at_ += 2;
    }
    std::fill_n(to, 16, 0);
    return to - unstuffed_;
  }

  static void read_scan(FileReader* self, BlockReader reader, bool refines) {
    int columns = self->mcu_columns_, rows = self->mcu_rows_;
    if (const Band& band = *self->parts_[0].band; self->count_ == 1) {  // a block is an MCU
      const Coefficients& all = self->result_;
      columns = divided_up(self->shape_.width * band.across, 8 * all.across);
      rows = std::min(rows * band.down, divided_up(self->shape_.height * band.down, 8 * all.down));
    }
    Part *const parts = self->parts_.data(), *const end = parts + self->count_;
    for (int row = 0, restarts = 0, until_restart = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column, --until_restart) {
        if (until_restart == 0) {
          if (restarts > 0) {
            expect(self->next_marker() == 0xD0 + (restarts - 1) % 8, "a restart marker is missing");
          }
          ++restarts;
          until_restart = self->restart_interval_ > 0 ? self->restart_interval_ : rows * columns;
          reader.end = 8 * self->unstuff();
          reader.ends_file = self->end_ - self->at_ < 2;
          reader.position = reader.empty_blocks = 0;
          for (Part* part = parts; part < end; ++part) part->prediction = 0;
        }
        for (Part* part = parts; part < end; ++part) {
          read_part(reader, *part, row, column, self->progressive_, refines);
        }
      }
    }
  }

  static void read_part(BlockReader& reader, Part& part, int row, int column, bool progressive,
                        bool refines) {
    const Band& band = *part.band;
    for (int y = row * part.down; y < (row + 1) * part.down; ++y) {
      for (int x = column * part.across; x < (column + 1) * part.across; ++x) {
        const size_t index = static_cast<size_t>(y) * band.columns + x;
        int16_t* const block = band.coefficients + index * kCoefficients;
        if (!refines) {
          if (reader.first == 0) reader.dc(part.dc, part.prediction, block);
          if (reader.last > 0) reader.ac(part.ac, progressive, block, band.nonzero[index]);
        } else if (reader.first == 0) {
          reader.refine_dc(block);
        } else {
          reader.refine_ac(part.ac, block, band.nonzero[index]);
        }
        if (reader.position > reader.end) reader.fail();
      }
    }
  }

  const uint8_t *at_, *end_;
  Shape shape_;
  int rows_;
  Scratch& memory_;
  uint8_t* unstuffed_ = nullptr;
  Coefficients result_;
  std::array<std::array<const uint8_t*, 16>, 2> codes_{};  // DC, then AC
  std::array<const uint8_t*, 4> quantisers_{};
  std::array<Part, 4> parts_{};
  size_t count_ = 0;  // of the parts
  int mcu_columns_ = 0, mcu_rows_ = 0, restart_interval_ = 0, scans_ = 0, adobe_transform_ = -1;
  bool progressive_ = false, jfif_ = false, is_complete_ = false;
};

}  // namespace

Coefficients read_coefficients(const Bytes& file, const Shape& shape, int rows, Scratch& memory) {
  return FileReader(file, shape, rows, memory).read();
}

}  // namespace batchfeed::jpeg
