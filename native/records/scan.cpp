#include "records/scan.h"

#include <array>
#include <string_view>

#include "base/errors.h"
#include "records/recordio.h"
#include "records/tar.h"
#include "records/tfrecord.h"

namespace batchfeed {
namespace {

// A plain file may start with any bytes, so its own header is tried first.
bool is_compressed(const File& file, Framing framing) {
  std::array<uint8_t, tar::kBlock> head{};
  file.read_into(head.data(), 0, head.size());
  if (framing == Framing::recordio) return false;
  if ((framing == Framing::tar ? tar::is_header : tfrecord::is_header)(head.data())) return false;
  const std::string_view text(reinterpret_cast<const char*>(head.data()), head.size());
  const std::pair<std::string_view, const char*> others[] = {{"BZh", "bzip2"},
                                                             {"\xFD"
                                                              "7zXZ",
                                                              "xz"},
                                                             {"\x28\xB5\x2F\xFD", "Zstandard"}};
  for (const auto& [magic, name] : others) {
    if (text.substr(0, magic.size()) == magic) {
      throw BadSample(std::string("it is compressed with ") + name +
                      ", and only gzip and zlib can be read in place; decompress it first");
    }
  }
  return looks_compressed(head.data());
}

}  // namespace

Framing framing_named(const std::string& name) {
  if (name == "tfrecord") return Framing::tfrecord;
  if (name == "recordio") return Framing::recordio;
  require(name == "tar", "unknown record format");
  return Framing::tar;
}

Scanned scan_file(const std::string& path, Framing framing, std::function<void(int64_t)> report) {
  const File file(path);
  FileStream stream(file, is_compressed(file, framing), std::move(report));
  Entries entries;
  switch (framing) {
    case Framing::tfrecord: tfrecord::scan(stream, entries); break;
    case Framing::recordio: recordio::scan(stream, entries); break;
    case Framing::tar: tar::scan(stream, entries); break;
  }
  if (const std::string failure = stream.failure(); !failure.empty()) {
    if (entries.ends_in_damage()) {
      entries.damage.back().second = failure;
    } else {
      entries.add_damage(stream.position(), failure);
      if (framing == Framing::tar) entries.names.push_back('\0');
    }
  }
  return {std::move(entries), stream.take_restarts()};
}

}  // namespace batchfeed
