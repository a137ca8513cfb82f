#include <climits>

#include "bindings/bindings.h"
#include "cache/pixel_cache.h"

namespace batchfeed::bindings {

DType dtype_of(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i) {
    const auto candidate = static_cast<DType>(i);
    const Code code = with_type(candidate, [](auto element) {
      using T = decltype(element);
      if (std::is_same_v<T, bool>) return Code::Bool;
      if (!std::is_integral_v<T>) return Code::Float;
      return std::is_signed_v<T> ? Code::Int : Code::UInt;
    });
    if (dtype.code == static_cast<uint8_t>(code) && dtype.bits == 8 * size_of(candidate)) {
      return candidate;
    }
  }
  throw nb::type_error("pixels cannot have this dtype");
}

namespace {

// Rows, frames, height, width, channels.
using Pixels = nb::ndarray<nb::ro, nb::ndim<5>, nb::c_contig, nb::device::cpu>;

Picture* rows_from(Pictures& pictures, size_t first, size_t count) {
  require(first + count <= pictures.items.size(), "there is no such row");
  return pictures.items.data() + first;
}

void put_pixels(Pictures& pictures, size_t first, const nb::object& array) {
  const auto pixels = nb::cast<Pixels>(array, false);
  for (size_t axis = 1; axis < 5; ++axis) {
    require(pixels.shape(axis) <= INT_MAX && (pixels.shape(axis) > 0 || axis == 1),
            "a picture's side is out of range");
  }
  Picture picture;
  picture.format = Format::raw;
  picture.frames = static_cast<int>(pixels.shape(1));
  picture.shape = {static_cast<int>(pixels.shape(2)), static_cast<int>(pixels.shape(3)),
                   static_cast<int>(pixels.shape(4)), dtype_of(pixels.dtype())};
  picture.bytes = {nullptr, static_cast<const uint8_t*>(pixels.data()),
                   picture.frames * picture.shape.bytes()};
  Picture* rows = rows_from(pictures, first, pixels.shape(0));
  for (size_t i = 0; i < pixels.shape(0); ++i, picture.bytes.data += picture.bytes.size) {
    rows[i] = picture;
  }
  pictures.borrowed.push_back(array);
}

void put_encoded(Pictures& pictures, size_t first, const Blobs& blobs, int mode, bool exif,
                 int64_t max_pixels, int bits, const nb::object& levels, const nb::str& remedy,
                 const nb::object& colours) {
  require(bits == 0 || (bits >= 8 && bits <= 16), "the bits in use are out of range");
  ClassTable table;
  if (!levels.is_none()) {
    const auto classes = nb::cast<In<int16_t>>(levels, false);
    require(classes.size() == ClassTable::kLevels, "a class table needs a class for each level");
    table.levels = classes.data();
  } else if (!colours.is_none()) {
    const auto classes = nb::cast<In<uint32_t>>(colours, false);
    table.colours = classes.data();
    table.colour_count = classes.size();
  }
  if (table) {
    require(mode >= static_cast<int>(Mode::index), "a class table needs a class map");
    const nb::bytes text(remedy.attr("encode")("utf-8", "replace"));
    table.remedy = {text.c_str(), text.size()};
    pictures.borrowed.insert(pictures.borrowed.end(), {levels, colours, text});
  }
  require(mode >= 0 && mode <= static_cast<int>(Mode::binary), "unknown mode");
  Picture* rows = rows_from(pictures, first, blobs.items.size());
  for (size_t i = 0; i < blobs.items.size(); ++i) {
    rows[i] = Picture();
    rows[i].bytes = blobs.items[i];
    rows[i].decoding = {static_cast<Mode>(mode), exif, max_pixels, bits, table};
  }
}

// Headers take about a microsecond each, so they are read here, with the GIL.
std::pair<std::vector<size_t>, Faults> probe(Pictures& pictures, Lane* lane) {
  std::vector<size_t> foreign, suspect;
  Faults faults;
  for (size_t row = 0; row < pictures.items.size(); ++row) {
    try {
      Picture& picture = pictures.items[row];
      if (picture.format == Format::foreign && !recall_header(picture)) {
        picture.bytes = content_of(picture.bytes);
        picture.probe() ? suspect.push_back(row) : note_header(picture);
      }
      if (picture.format == Format::foreign) foreign.push_back(row);
    } catch (const BadSample& bad) {
      faults.emplace_back(row, bad.what(), bad.error_number);
    }
  }
  if (lane && !suspect.empty()) {
    const auto verify = [&](size_t i) {
      pictures.items[suspect[i]].verify();
      note_header(pictures.items[suspect[i]]);
    };
    for (const auto& [i, cause, error_number] :
         run_rows(*lane, Phase::read, suspect.size(), verify)) {
      faults.emplace_back(suspect[i], cause, error_number);
    }
  }
  return {std::move(foreign), std::move(faults)};
}

Out<int64_t> shapes(const Pictures& pictures) {
  Out<int64_t> table = new_array<int64_t>({pictures.items.size(), 5});
  int64_t* to = table.data();
  for (const Picture& picture : pictures.items) {
    const Shape& shape = picture.shape;
    *to++ = picture.frames;
    *to++ = picture.transposed() ? shape.width : shape.height;
    *to++ = picture.transposed() ? shape.height : shape.width;
    *to++ = shape.channels;
    *to++ = static_cast<int64_t>(shape.dtype);
  }
  return table;
}

void keep_holes(Pictures& pictures) {
  for (Picture& picture : pictures.items) picture.keeps_holes = true;
}

bool any_deep(const Blobs& files) {
  return std::any_of(files.items.begin(), files.items.end(), Picture::may_be_deep);
}

// `as_shown` for the pixels of Python's decoders.
Faults show(const nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig, nb::device::cpu>& stored,
            const nb::ndarray<uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>& shown,
            int white, int bits, int alpha) {
  require(stored.shape(0) <= INT_MAX && stored.shape(1) <= INT_MAX && stored.shape(2) <= 4 &&
              shown.shape(0) == stored.shape(0) && shown.shape(1) == stored.shape(1) &&
              (shown.shape(2) == 1 || shown.shape(2) == 3),
          "the shapes do not match");
  const Shape shape{static_cast<int>(stored.shape(0)), static_cast<int>(stored.shape(1)),
                    static_cast<int>(stored.shape(2)), dtype_of(stored.dtype())};
  require((shape.dtype == DType::u8 || shape.dtype == DType::u16) && shape.channels > 0 &&
              alpha >= 0 && alpha <= 2 && (alpha > 0) == (shape.channels % 2 == 0) && white >= 0 &&
              white <= 65535 && (bits == 0 || (bits >= 8 && bits <= 16)),
          "these pixels cannot be shown");
  Lane lane(nullptr, 0);
  return run_rows(lane, Phase::render, 1, [&](size_t) {
    const size_t row_bytes = shown.shape(1) * shown.shape(2);
    Scratch scratch;
    Image image = Image::allocate(shape, scratch, row_bytes);
    const auto* from = static_cast<const uint8_t*>(stored.data());
    for (int y = 0; y < shape.height; ++y, from += shape.row_bytes()) {
      std::memcpy(image.row(y), from, shape.row_bytes());
    }
    image = as_shown(image, {white, 0, bits, static_cast<Alpha>(alpha)},
                     static_cast<int>(shown.shape(2)));
    for (int y = 0; y < shape.height; ++y) {
      std::memcpy(shown.data() + y * row_bytes, image.row(y), row_bytes);
    }
  });
}

}  // namespace

const Registration registration([](nb::module_& module) {
  nb::class_<Pictures>(module, "Pictures")
      .def("__init__",
           [](Pictures* self, size_t rows) { new (self) Pictures{std::vector<Picture>(rows), {}}; })
      .def("put_pixels", put_pixels)
      .def("put_encoded", put_encoded, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg("bits") = 0, nb::arg("levels") = nb::none(), nb::arg("remedy") = "",
           nb::arg("colours") = nb::none())
      .def("keep_holes", keep_holes)
      .def("probe", probe, nb::arg("lane").none())
      .def("shapes", shapes);
  module.def("any_deep", any_deep);
  module.def("show", show, nb::arg("stored").noconvert(), nb::arg("shown").noconvert(),
             nb::arg("white"), nb::arg("bits"), nb::arg("alpha"));
});

}  // namespace batchfeed::bindings
