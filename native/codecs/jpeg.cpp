#include "codecs/jpeg.h"

#include "base/errors.h"
#include "codecs/huffman.h"

#ifdef BATCHFEED_JPEG

#include <csetjmp>
#include <cstdio>
// jpeglib.h needs FILE, and jerror.h needs jpeglib.h's configuration.
#include <jpeglib.h>
// ...so the order of these three matters.
#include <jerror.h>

#define BATCHFEED_QUOTE(text) #text
#define BATCHFEED_TEXT(macro) BATCHFEED_QUOTE(macro)

namespace batchfeed::jpeg {
namespace {

// Each scan of a progressive file visits the whole image, and a scan can be ten bytes long.
constexpr int kMaxScans = 256;

// How libjpeg's private `struct jpeg_entropy_decoder` begins, unchanged since 1998. A release that
// this has not been tested with keeps its own decoder.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};
constexpr bool kKnownInternals =
    LIBJPEG_TURBO_VERSION_NUMBER >= 2'000'000 && LIBJPEG_TURBO_VERSION_NUMBER < 3'003'000;

// Adobe stores inverted inks. The result overwrites the row.
void cmyk_to_rgb(Image& image) {
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    for (size_t x = 0; x < static_cast<size_t>(image.width); ++x) {
      const int key = row[4 * x + 3];
      for (size_t c = 0; c < 3; ++c) {
        row[3 * x + c] = static_cast<uint8_t>((row[4 * x + c] * key + 127) / 255);
      }
    }
  }
  image.channels = 3;
}

// One use of libjpeg. It is never reused: libjpeg would lend one file's tables to the next.
class Decoder {
 public:
  Decoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) { of(info).fail(); };
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0) of(info).warned();
    };
    progress_.progress_monitor = [](j_common_ptr info) {
      if (of(info).info_.input_scan_number > kMaxScans) of(info).fail("it has over 256 scans");
    };
  }
  ~Decoder() { jpeg_destroy_decompress(&info_); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Returns `work()`. Nothing between here and libjpeg may own an object with a destructor.
  template <class Work>
  auto guarded(Work work) {
    if (setjmp(escape_) != 0) {
      if (ran_out_) throw BadSample("the JPEG is truncated");
      throw BadSample(std::string("the JPEG is damaged: ") + message_);
    }
    return work();
  }

  Image decode(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
               Scratch& scratch, const Bytes& entry_points) {
    read_header(bytes, shape);
    start(shape, reduction);
    return read(window, scratch, entry_points);
  }

  void survey(const Bytes& bytes, const Shape& shape, std::vector<uint8_t>& table) {
    read_header(bytes, shape);
    if (!single_scan_) return;
    start(shape, 8);
    if (!open_scan()) return;
    const size_t mcus = static_cast<size_t>(info_.MCUs_per_row) * info_.MCU_rows_in_scan;
    check(scan_->survey(mcus, bytes.size / 25, table));
  }

 private:
  static Decoder& of(j_common_ptr info) { return *static_cast<Decoder*>(info->client_data); }

  [[noreturn]] void fail(const char* cause = nullptr) {
    if (cause) {
      std::snprintf(message_, sizeof message_, "%s", cause);
    } else {
      errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message_);
    }
    std::longjmp(escape_, 1);
  }

  // libjpeg only warns of damage, and then invents pixels.
  void warned() {
    switch (errors_.msg_code) {
      case JWRN_ADOBE_XFORM:
      case JWRN_EXTRANEOUS_DATA:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL: return;
      case JWRN_JPEG_EOF:
        ran_out_ = true;
        // A single Huffman scan warns again if it lacks more than the end marker.
        if (single_scan_) return;
        fail();
      default: fail();
    }
  }

  void read_header(const Bytes& bytes, const Shape& shape) {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_mem_src(&info_, bytes.data, bytes.size);
    jpeg_read_header(&info_, TRUE);
    if (static_cast<int>(info_.image_height) != shape.height ||
        static_cast<int>(info_.image_width) != shape.width) {
      fail("its headers disagree on the size");
    }
    single_scan_ = !jpeg_has_multiple_scans(&info_) && !info_.arith_code;
  }

  void start(const Shape& shape, int reduction) {
    const bool grey = info_.num_components == 1 && shape.channels == 1;
    info_.out_color_space = grey ? JCS_GRAYSCALE : JCS_RGB;
    if (info_.num_components == 4) info_.out_color_space = JCS_CMYK;
    info_.scale_num = 1;
    info_.scale_denom = reduction;
    jpeg_start_decompress(&info_);
  }

  // Returns false if libjpeg's own entropy decoder must do the work.
  bool open_scan() {
    if (!kKnownInternals || !single_scan_) return false;
    thread_local const auto scan = std::make_unique<Scan>();
    const int interval = static_cast<int>(info_.restart_interval);
    if (!scan->open(info_.src->next_input_byte, info_.src->bytes_in_buffer, interval)) return false;
    unsigned dc_built = 0, ac_built = 0;
    const auto built = [](auto& tables, unsigned& done, JHUFF_TBL* const* given, int number) {
      if (!(done >> number & 1))
        tables[number].build({given[number]->bits, given[number]->huffval});
      done |= 1U << number;
      return &tables[number];
    };
    scan->block_count = info_.blocks_in_MCU;
    for (int i = 0; i < info_.blocks_in_MCU; ++i) {
      const int component = info_.MCU_membership[i];
      const jpeg_component_info& part = *info_.cur_comp_info[component];
      scan->blocks[i] = {component,
                         built(scan->dc_tables, dc_built, info_.dc_huff_tbl_ptrs, part.dc_tbl_no),
                         built(scan->ac_tables, ac_built, info_.ac_huff_tbl_ptrs, part.ac_tbl_no)};
    }
    scan_ = scan.get();
    return true;
  }

  // Makes libjpeg ask our entropy decoder for its MCUs, of which it asks for each once, in order.
  // It uses those in output columns `left` to `left + columns`, and steps over rows with null.
  void take_over_entropy_decoding(int left, int columns) {
    const int across = info_.comps_in_scan == 1 ? 1 : info_.max_h_samp_factor;
    const int mcu_width = across * DCTSIZE / static_cast<int>(info_.scale_denom);
    first_mcu_ = left / mcu_width;
    last_mcu_ = (left + columns - 1) / mcu_width;
    reinterpret_cast<EntropyMethods*>(info_.entropy)->decode_mcu = decode_mcu;
  }

  static boolean decode_mcu(j_decompress_ptr info, JBLOCKROW* blocks) {
    Decoder& self = of(reinterpret_cast<j_common_ptr>(info));
    if (blocks && self.column_ >= self.first_mcu_ && self.column_ <= self.last_mcu_) {
      self.check(self.scan_->decode(self.mcu_, blocks));
    }
    ++self.mcu_;
    if (++self.column_ == static_cast<int>(info->MCUs_per_row)) self.column_ = 0;
    return TRUE;
  }

  void check(Scan::Status status) {
    if (status == Scan::Status::good) return;
    ran_out_ = !scan_->ends_with_marker();
    fail(status == Scan::Status::bad_code ? "it has a bad Huffman code" : "its data ends early");
  }

  Image read(const Rect& window, Scratch& scratch, const Bytes& entry_points) {
    const int height = static_cast<int>(info_.output_height);
    const int width = static_cast<int>(info_.output_width);
    if (window.top + window.height > height || window.left + window.width > width) {
      fail("the window lies outside the image");
    }
    // Chroma upsampling treats the edges of a crop as the image's, and changes method for very
    // narrow ones. A margin keeps both effects out of the window.
    const int margin = info_.max_h_samp_factor > 1 ? 4 : 0;
    JDIMENSION left = std::max(window.left - margin, 0);
    JDIMENSION columns = std::min(window.left + window.width + margin, width) - left;
    // libjpeg-turbo 2 leaves some chroma unwritten when it both crops and scales 4x2 or 2x4 files.
    if (info_.scale_denom > 1 && std::max(info_.max_h_samp_factor, info_.max_v_samp_factor) > 2) {
      left = 0;
      columns = info_.output_width;
    }
    if (columns < info_.output_width) jpeg_crop_scanline(&info_, &left, &columns);
    if (open_scan()) {
      scan_->use(entry_points);
      take_over_entropy_decoding(static_cast<int>(left), static_cast<int>(columns));
    }
    if (window.top > 0) jpeg_skip_scanlines(&info_, window.top);

    const Shape shape{window.height, static_cast<int>(columns), info_.output_components, DType::u8};
    const Image image = Image::allocate(shape, scratch);
    for (int y = 0; y < window.height;) {
      constexpr int kRows = 16;
      JSAMPROW rows[kRows];
      const int count = std::min(kRows, window.height - y);
      for (int i = 0; i < count; ++i) rows[i] = image.row(y + i);
      const int got = static_cast<int>(jpeg_read_scanlines(&info_, rows, count));
      if (got == 0) fail("it yields no more rows");
      y += got;
    }
    return image.window({0, window.left - static_cast<int>(left), window.height, window.width});
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  char message_[JMSG_LENGTH_MAX]{};
  bool single_scan_ = false;
  bool ran_out_ = false;
  Scan* scan_ = nullptr;
  size_t mcu_ = 0;
  int column_ = 0, first_mcu_ = 0, last_mcu_ = 0;  // columns
};

}  // namespace

const char* version() { return BATCHFEED_TEXT(LIBJPEG_TURBO_VERSION); }

Image decode(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
             Scratch& scratch, const Bytes& entry_points) {
  Decoder decoder;
  Image image = decoder.guarded(
      [&] { return decoder.decode(bytes, shape, window, reduction, scratch, entry_points); });
  if (image.channels == 4) cmyk_to_rgb(image);
  if (image.channels != shape.channels) rgb_to_grey(image);
  return image;
}

std::vector<uint8_t> entry_points(const Bytes& bytes) {
  const Header header = read_header(bytes);
  std::vector<uint8_t> table;
  Decoder decoder;
  decoder.guarded([&] { decoder.survey(bytes, {header.height, header.width, 3}, table); });
  return table;
}

}  // namespace batchfeed::jpeg

#else

namespace batchfeed::jpeg {

const char* version() { return nullptr; }

Image decode(const Bytes&, const Shape&, const Rect&, int, Scratch&, const Bytes&) {
  throw std::logic_error("built without libjpeg-turbo");
}

std::vector<uint8_t> entry_points(const Bytes&) { return {}; }

}  // namespace batchfeed::jpeg

#endif
