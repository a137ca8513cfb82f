#include "jpeg/library.h"

#include "base/errors.h"
#include "codecs/jpeg.h"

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
class Decompression {
 public:
  Decompression() {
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
  ~Decompression() { jpeg_destroy_decompress(&info_); }
  Decompression(const Decompression&) = delete;
  Decompression& operator=(const Decompression&) = delete;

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
               Scratch& scratch) {
    read_header(bytes, shape);
    start(shape, reduction);
    return read(window, scratch);
  }

 private:
  template <class Info>
  static Decompression& of(Info* info) {
    return *static_cast<Decompression*>(info->client_data);
  }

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
      default: fail();
    }
  }

  // With 512 bytes at hand, libjpeg-turbo takes a short cut that passes over bad Huffman codes in
  // silence. So it gets the file in smaller portions.
  void open_source(const Bytes& bytes) {
    end_ = bytes.data + bytes.size;
    source_.next_input_byte = rest_ = bytes.data;
    source_.init_source = source_.term_source = [](j_decompress_ptr) {};
    source_.resync_to_restart = jpeg_resync_to_restart;
    source_.fill_input_buffer = [](j_decompress_ptr info) -> boolean {
      of(info).next_portion();
      return TRUE;
    };
    source_.skip_input_data = [](j_decompress_ptr info, long count) {
      Decompression& self = of(info);
      if (self.ran_out_) return;
      const uint8_t* const at = self.source_.next_input_byte;
      self.rest_ = at + std::clamp<ptrdiff_t>(count, 0, self.end_ - at);
      self.source_.next_input_byte = self.rest_;
      self.source_.bytes_in_buffer = 0;
    };
    info_.src = &source_;
  }

  void next_portion() {
    static constexpr uint8_t kEndOfImage[] = {0xFF, 0xD9};
    ran_out_ = rest_ == end_;
    // A single Huffman scan warns later if it lacks more than the end marker.
    if (ran_out_ && !single_scan_) fail("it ends early");
    const size_t size = std::min<size_t>(end_ - rest_, 511);
    source_.next_input_byte = ran_out_ ? kEndOfImage : rest_;
    source_.bytes_in_buffer = ran_out_ ? sizeof kEndOfImage : size;
    rest_ += size;
  }

  void read_header(const Bytes& bytes, const Shape& shape) {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    open_source(bytes);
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

  // libjpeg estimates low frequencies that a progressive file lacks from the neighbouring blocks,
  // and does not look beyond a crop for them.
  bool smooths_blocks() const {
    for (int c = 0; info_.coef_bits && c < info_.num_components; ++c) {
      const int* missing = info_.coef_bits[c];
      if (std::any_of(missing, missing + 10, [](int bits) { return bits != 0; })) return true;
    }
    return false;
  }

  Image read(const Rect& window, Scratch& scratch) {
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
    const int sampling = std::max(info_.max_h_samp_factor, info_.max_v_samp_factor);
    if ((info_.scale_denom > 1 && sampling > 2) || smooths_blocks()) {
      left = 0;
      columns = info_.output_width;
    }
    if (columns < info_.output_width) jpeg_crop_scanline(&info_, &left, &columns);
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
  jpeg_source_mgr source_{};
  const uint8_t *rest_ = nullptr, *end_ = nullptr;  // of the file
  std::jmp_buf escape_{};
  char message_[JMSG_LENGTH_MAX]{};
  bool single_scan_ = false;
  bool ran_out_ = false;
};

}  // namespace

const char* version() { return BATCHFEED_TEXT(LIBJPEG_TURBO_VERSION); }

Image decode_with_library(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
                          Scratch& scratch) {
  Decompression library;
  Image image =
      library.guarded([&] { return library.decode(bytes, shape, window, reduction, scratch); });
  if (image.channels == 4) cmyk_to_rgb(image);
  return image;
}

}  // namespace batchfeed::jpeg

#else

namespace batchfeed::jpeg {

const char* version() { return nullptr; }

Image decode_with_library(const Bytes&, const Shape&, const Rect&, int, Scratch&) {
  throw std::logic_error("built without libjpeg-turbo");
}

}  // namespace batchfeed::jpeg

#endif
