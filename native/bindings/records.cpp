#include <algorithm>
#include <map>

#include "bindings/bindings.h"
#include "records/crc32c.h"
#include "records/recordio.h"
#include "records/scan.h"
#include "records/tar.h"
#include "records/tfrecord.h"

namespace batchfeed::bindings {
namespace {

const uint8_t* data_of(const nb::bytes& bytes) { return static_cast<const uint8_t*>(bytes.data()); }

std::pair<Blobs, Faults> unframe(Lane& lane, const std::string& format, const Blobs& frames) {
  const Framing framing = framing_named(format);
  require(framing != Framing::tar, "a tar has no payloads");
  const auto payload = framing == Framing::tfrecord ? tfrecord::payload : recordio::payload;
  Blobs blobs{std::vector<Bytes>(frames.items.size())};
  Faults faults = run_rows(lane, Phase::read, frames.items.size(),
                           [&](size_t row) { blobs.items[row] = payload(frames.items[row]); });
  return {std::move(blobs), std::move(faults)};
}

using Extensions = std::map<std::string, size_t>;

// WebDataset's rule: the extension is all after the first dot of the last part, in lower case.
// Gives the length of the stem.
size_t split_name(const std::string& name, std::string& extension) {
  const size_t dot = std::min(name.find('.', name.rfind('/') + 1), name.size());
  extension = name.substr(std::min(dot + 1, name.size()));
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return dot;
}

void deal_members(const Bytes& run, const Extensions& extensions, size_t row,
                  std::vector<Blobs>& columns, Bytes& name) {
  const bool takes_any = extensions.count("*") != 0;
  const std::vector<tar::Member> members = tar::members(run);
  if (members.empty()) throw BadSample("its header has changed since the file was indexed");
  std::string extension;
  const std::string& first = members.front().name;
  const size_t stem = takes_any ? first.size() : split_name(first, extension);
  std::copy_n(first.begin(), stem, name.allocate(stem));
  for (const tar::Member& member : members) {
    // Hidden files and the like may lie between a sample's members.
    if (!takes_any && (split_name(member.name, extension) != stem ||
                       member.name.compare(0, stem, first, 0, stem) != 0))
      continue;
    const auto found = extensions.find(takes_any ? "*" : extension);
    if (found == extensions.end() || found->second >= columns.size()) continue;
    if (!member.is_file)
      throw BadSample(
          "a member is a link or a special file; pack the archive with --dereference "
          "--hard-dereference");
    Bytes& place = columns[found->second].items[row];
    if (place.data != nullptr) throw BadSample("two of its members give the same field");
    place = member.data;
  }
}

nb::tuple untar(Lane& lane, const Blobs& runs, const nb::dict& wanted, size_t count) {
  Extensions extensions;
  for (const auto& [extension, column] : wanted)
    extensions[encoded_path(extension)] = nb::cast<size_t>(column);
  const size_t rows = runs.items.size();
  Blobs names{std::vector<Bytes>(rows)};
  std::vector<Blobs> columns(count, names);
  Faults faults = run_rows(lane, Phase::read, rows, [&](size_t row) {
    deal_members(runs.items[row], extensions, row, columns, names.items[row]);
  });
  std::vector<std::pair<size_t, size_t>> gaps;
  for (size_t column = 0; column < count; ++column) {
    for (size_t row = 0; row < rows; ++row) {
      if (columns[column].items[row].data == nullptr) gaps.emplace_back(row, column);
    }
  }
  return nb::make_tuple(std::move(columns), std::move(names), gaps, faults);
}

void bind(nb::module_& module) {
  module.def("masked_crc", [](const nb::bytes& data) {
    return tfrecord::masked_crc(data_of(data), data.size());
  });
  module.def("portable_crc32c",
             [](const nb::bytes& data) { return portable_crc32c(data_of(data), data.size()); });
  module.def("unframe", unframe);
  module.def("untar", untar);
}

const Registration registration(bind);

}  // namespace
}  // namespace batchfeed::bindings
