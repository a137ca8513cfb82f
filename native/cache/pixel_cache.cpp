#include "cache/pixel_cache.h"

namespace batchfeed {
namespace {

struct FileNote {
  Digest content;
  uint8_t head[32];  // enough to tell the format and the depth
};

struct HeaderNote {
  Shape shape;
  int orientation;
  Format format;
};

}  // namespace

// The local file that some Bytes came from, or stand in for.
struct Origin {
  std::shared_ptr<SharedTable> table;
  std::string path;
  Digest version;
  int64_t size;
  std::optional<FileNote> note;  // for a stand-in
  Bytes content;                 // for any other
};

namespace {

Digest digest_of_words(std::initializer_list<uint64_t> words) {
  return digest_of(reinterpret_cast<const uint8_t*>(words.begin()), words.size() * 8);
}

Digest joined(const Digest& first, const Digest& second) {
  return digest_of_words({first.low, first.high, second.low, second.high});
}

// The path counts too, as some file systems make up their inode numbers.
Digest version_key(const std::string& path, const FileStatus& status) {
  const auto word = [](int64_t value) { return static_cast<uint64_t>(value); };
  return joined(digest_of(reinterpret_cast<const uint8_t*>(path.data()), path.size()),
                digest_of_words({status.device, status.inode, word(status.size),
                                 word(status.modified), word(status.changed)}));
}

Digest header_key(const Picture& picture) {
  const Decoding& decoding = picture.decoding;
  return joined(
      picture.bytes.origin->version,
      digest_of_words({static_cast<uint64_t>(decoding.mode), decoding.exif,
                       static_cast<uint64_t>(decoding.max_pixels),
                       static_cast<uint64_t>(decoding.bits), decoding.table.levels != nullptr,
                       decoding.table.colours != nullptr}));
}

Digest variant_of(const Decoding& decoding, int reduction) {
  const ClassTable& classes = decoding.table;
  Digest table{};
  if (classes.levels) {
    table = digest_of(reinterpret_cast<const uint8_t*>(classes.levels), ClassTable::kLevels * 2);
  } else if (classes.colours) {
    table = digest_of(reinterpret_cast<const uint8_t*>(classes.colours), classes.colour_count * 4);
  }
  return digest_of_words({static_cast<uint64_t>(decoding.mode), static_cast<uint64_t>(reduction),
                          static_cast<uint64_t>(decoding.bits), table.low, table.high});
}

Digest content_digest(const Bytes& file) {
  if (const Origin* origin = file.origin; origin && origin->note) {
    return origin->note->content;
  }
  return digest_of(file.data, file.size);
}

Bytes bytes_of(Origin origin) {
  const auto kept = std::make_shared<const Origin>(std::move(origin));
  if (!kept->note) return {kept, kept->content.data, kept->content.size, kept.get()};
  const size_t size = std::min<size_t>(kept->size, sizeof kept->note->head);
  return {kept, kept->note->head, size, kept.get()};
}

// From now on the file need not be read.
void note_file(const Bytes& file, const Digest& content) {
  if (!file.origin || file.origin->note) return;
  FileNote note{content, {}};
  std::copy_n(file.data, std::min(file.size, sizeof note.head), note.head);
  file.origin->table->add_note(file.origin->version, note);
}

}  // namespace

std::optional<Bytes> PixelCache::unread(const std::string& path, int64_t limit) const {
  const std::optional<FileStatus> status = fresh_status(path);
  if (!status || status->size > limit) return std::nullopt;
  const Digest version = version_key(path, *status);
  const auto note = table_->note<FileNote>(version);
  if (!note) return std::nullopt;
  return bytes_of({table_, path, version, status->size, note, {}});
}

Bytes PixelCache::marked(const std::string& path, const File& file, Bytes content) const {
  const std::optional<FileStatus> status = file.settled_status();
  if (!status) return content;
  return bytes_of({table_, path, version_key(path, *status), status->size, {}, std::move(content)});
}

std::optional<Image> PixelCache::whole(const Picture& picture, int reduction, Scratch& scratch) {
  const Digest content = content_digest(picture.bytes);
  const Digest variant = variant_of(picture.decoding, reduction);
  if (std::optional<Image> image = find(picture.bytes, content, variant)) return image;
  Shape shape = picture.shape;
  shape.height = (shape.height + reduction - 1) / reduction;
  shape.width = (shape.width + reduction - 1) / reduction;
  if (!table_->has_room(shape)) return std::nullopt;
  try {
    const Image image = picture.fetch(0, {0, 0, shape.height, shape.width}, reduction, scratch);
    keep(picture.bytes, content, variant, image);
    return image;
  } catch (const BadSample&) {
    return std::nullopt;  // as without a cache, damage counts only if the window reaches it
  }
}

std::optional<Image> PixelCache::find(const Bytes& file, const Digest& variant) {
  return find(file, content_digest(file), variant);
}

void PixelCache::keep(const Bytes& file, const Digest& variant, const Image& image) {
  if (table_->has_room(image)) keep(file, content_digest(file), variant, image);
}

std::optional<Shape> PixelCache::shape_of_unread(const Bytes& file, const Digest& variant) const {
  if (!is_unread(file)) return std::nullopt;
  return table_->image(joined(content_digest(file), variant));
}

std::optional<Image> PixelCache::find(const Bytes& file, const Digest& content,
                                      const Digest& variant) {
  std::optional<Image> image = table_->image(joined(content, variant));
  ++(image ? hits : misses);
  if (image) note_file(file, content);
  return image;
}

void PixelCache::keep(const Bytes& file, const Digest& content, const Digest& variant,
                      const Image& image) {
  if (table_->add_image(joined(content, variant), image)) note_file(file, content);
}

bool is_unread(const Bytes& file) { return file.origin && file.origin->note; }

int64_t length_of(const Bytes& file) {
  return file.origin ? file.origin->size : static_cast<int64_t>(file.size);
}

Bytes content_of(const Bytes& file) {
  if (!file.origin) return file;
  Origin origin = *file.origin;
  if (!origin.note) return file;
  const Digest noted = origin.note->content;
  const File opened(origin.path);
  if (opened.size() == origin.size) origin.content = opened.read(0, origin.size);
  if (!(digest_of(origin.content.data, origin.content.size) == noted)) {
    throw BadSample("it changed while it was being read");
  }
  origin.note.reset();
  return bytes_of(std::move(origin));
}

bool recall_header(Picture& picture) {
  if (!is_unread(picture.bytes)) return false;
  const auto note = picture.bytes.origin->table->note<HeaderNote>(header_key(picture));
  if (!note) return false;
  picture.shape = note->shape;
  picture.orientation = note->orientation;
  picture.format = note->format;
  return true;
}

void note_header(const Picture& picture) {
  if (const Origin* origin = picture.bytes.origin) {
    origin->table->add_note(header_key(picture),
                            HeaderNote{picture.shape, picture.orientation, picture.format});
  }
}

}  // namespace batchfeed
