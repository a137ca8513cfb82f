// libjpeg-turbo as the judge of our decoders.
#pragma once

#include <csetjmp>
#include <cstdio>
// jpeglib.h needs FILE, and jerror.h needs jpeglib.h's configuration.
#include <jpeglib.h>
// ...so the order of these three matters.
#include <jerror.h>

#include "fuzz.h"

namespace batchfeed::fuzz {

class Libjpeg {
 public:
  ~Libjpeg() { jpeg_destroy_decompress(&info_); }

  // The whole picture, or nothing if libjpeg refuses it or warns that it invents pixels.
  std::optional<Image> decode(const Bytes& file, const Shape& shape, int reduction,
                              Scratch& scratch) {
    if (setjmp(escape_) != 0) return std::nullopt;
    open(file);
    jpeg_read_header(&info_, TRUE);
    needs_end_marker_ = jpeg_has_multiple_scans(&info_);
    const bool grey = info_.num_components == 1 && shape.channels == 1;
    info_.out_color_space = info_.num_components == 4 ? JCS_CMYK : grey ? JCS_GRAYSCALE : JCS_RGB;
    info_.scale_denom = reduction;
    jpeg_start_decompress(&info_);
    const int height = info_.output_height, width = info_.output_width;
    Image image = Image::allocate({height, width, info_.output_components}, scratch);
    for (int y = 0; y < height; ++y) {
      JSAMPROW row = image.row(y);
      jpeg_read_scanlines(&info_, &row, 1);
      for (int i = 0; image.channels == 4 && i < 3 * width; ++i) {
        row[i] = (row[i / 3 * 4 + i % 3] * row[i / 3 * 4 + 3] + 127) / 255;
      }
    }
    image.channels = std::min(image.channels, 3);
    return image;
  }

  static inline char complaint[JMSG_LENGTH_MAX];

 private:
  template <class Info>
  static Libjpeg& of(Info* info) {
    return *static_cast<Libjpeg*>(info->client_data);
  }

  void open(const Bytes& file) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) {
      info->err->format_message(info, complaint);
      std::longjmp(of(info).escape_, 1);
    };
    errors_.emit_message = [](j_common_ptr info, int level) {
      const int code = info->err->msg_code;
      const bool harmless = code == JWRN_ADOBE_XFORM || code == JWRN_EXTRANEOUS_DATA ||
                            code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
      if (level < 0 && !harmless) info->err->error_exit(info);
    };
    jpeg_create_decompress(&info_);
    rest_ = file.data;
    end_ = file.data + file.size;
    source_.init_source = source_.term_source = [](j_decompress_ptr) {};
    source_.resync_to_restart = jpeg_resync_to_restart;
    // With 512 bytes at hand, it takes a short cut that passes over bad Huffman codes in silence.
    source_.fill_input_buffer = [](j_decompress_ptr info) -> boolean {
      static constexpr uint8_t kEndOfImage[] = {0xFF, 0xD9};
      Libjpeg& self = of(info);
      const size_t size = std::min<size_t>(self.end_ - self.rest_, 511);
      if (size == 0 && self.needs_end_marker_) ERREXIT(info, JERR_INPUT_EOF);
      self.source_.next_input_byte = size == 0 ? kEndOfImage : self.rest_;
      self.source_.bytes_in_buffer = size == 0 ? sizeof kEndOfImage : size;
      self.rest_ += size;
      return TRUE;
    };
    source_.skip_input_data = [](j_decompress_ptr info, long count) {
      for (; count > 0; --count, --info->src->bytes_in_buffer, ++info->src->next_input_byte) {
        if (info->src->bytes_in_buffer == 0) info->src->fill_input_buffer(info);
      }
    };
    info_.src = &source_;
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  const uint8_t *rest_ = nullptr, *end_ = nullptr;  // of the file
  std::jmp_buf escape_{};
  bool needs_end_marker_ = true;
};

}  // namespace batchfeed::fuzz
