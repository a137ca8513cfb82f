// Decoded images within a budget, for all processes that open the same table.
//
// Pixels are found by a hash of their file's content. For a local file, notes lead from its version
// to that hash and to what its header says, so that a hit reads nothing.
//
// Nothing is ever evicted: each epoch visits every sample once, so what came first is as useful as
// anything, and a third of the data serves a third of the reads.
#pragma once

#include "cache/shared_table.h"
#include "codecs/picture.h"
#include "io/file.h"

namespace batchfeed {

class PixelCache {
 public:
  // The arguments are those of SharedTable.
  explicit PixelCache(int64_t budget, int descriptor = -1)
      : table_(std::make_shared<SharedTable>(budget, descriptor)) {}

  // A stand-in for a file whose pixels are kept, if it is unchanged and has at most `limit` bytes.
  // It holds only the first bytes; `content_of` gives all.
  std::optional<Bytes> unread(const std::string& path, int64_t limit) const;

  // A whole file that has just been read, marked so that the cache can come to know its version.
  Bytes marked(const std::string& path, const File& file, Bytes content) const;

  // The whole picture at this scale, if the cache has it or has room for it.
  std::optional<Image> whole(const Picture& picture, int reduction, Scratch& scratch);

  // For other decoders. `variant` stands for all besides the file that decides the pixels.
  std::optional<Image> find(const Bytes& file, const Digest& variant);
  void keep(const Bytes& file, const Digest& variant, const Image& image);
  std::optional<Shape> shape_of_unread(const Bytes& file, const Digest& variant) const;

  int64_t used() const { return table_->used(); }
  std::atomic<int64_t> hits{0}, misses{0};  // of this process

 private:
  std::optional<Image> find(const Bytes& file, const Digest& content, const Digest& variant);
  void keep(const Bytes& file, const Digest& content, const Digest& variant, const Image& image);

  std::shared_ptr<SharedTable> table_;
};

bool is_unread(const Bytes& file);
int64_t length_of(const Bytes& file);  // of all the content

// `file` itself, or what a stand-in stands for. Throws BadSample if that has changed since.
Bytes content_of(const Bytes& file);

// Sets what `Picture::probe` would, and returns true, if that was noted for this file's version.
bool recall_header(Picture& picture);
void note_header(const Picture& picture);  // of a picture that was probed and found sound

}  // namespace batchfeed
