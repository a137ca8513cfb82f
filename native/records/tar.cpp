#include "records/tar.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/errors.h"

namespace batchfeed::tar {
namespace {

constexpr int64_t kLargestExtension = 16 << 20;  // of a header that extends another

std::string_view text_at(const uint8_t* field, size_t size) {
  const auto* text = reinterpret_cast<const char*>(field);
  return {text, strnlen(text, size)};
}

// Digits, with any spaces around them. -1 if it is anything else, or absurdly large.
int64_t number_in(std::string_view text, int base) {
  while (!text.empty() && text.front() == ' ') text.remove_prefix(1);
  while (!text.empty() && text.back() == ' ') text.remove_suffix(1);
  if (text.size() > 18) return -1;
  int64_t value = 0;
  for (const char digit : text) {
    if (digit < '0' || digit >= '0' + base) return -1;
    value = value * base + (digit - '0');
  }
  return value;
}

int64_t size_in(const uint8_t* header) {
  const uint8_t* field = header + 124;
  if (field[0] != 0x80) return number_in(text_at(field, 12), 8);
  if (big_endian32(field) != 0x80000000 || field[4] != 0) return -1;
  return int64_t{big_endian32(field + 4)} << 32 | big_endian32(field + 8);
}

std::string name_in(const uint8_t* header) {
  std::string name;
  if (std::memcmp(header + 257, "ustar", 6) == 0) name = text_at(header + 345, 155);
  if (!name.empty()) name += '/';
  return name.append(text_at(header, 100));
}

int64_t padded(int64_t size) { return (size + int64_t{kBlock} - 1) & -int64_t{kBlock}; }

// The value of `key` among pax records, which read "LENGTH key=value\n".
std::optional<std::string_view> pax_value(std::string_view records, std::string_view key) {
  std::optional<std::string_view> value;
  while (!records.empty() && records.front() != '\0') {
    const size_t space = records.find(' '), equals = records.find('=');
    const auto length = static_cast<size_t>(number_in(records.substr(0, space), 10));
    if (length > records.size() || equals >= length || equals + 1 == length || space > equals) {
      throw BadSample("its pax header is malformed");
    }
    if (records.substr(space + 1, equals - space - 1) == key) {
      value = records.substr(equals + 1, length - equals - 2);
    }
    records.remove_prefix(length);
  }
  return value;
}

struct Header {
  std::string name, comment;
  bool is_file = false, is_entry = false;
  int64_t size = -1;
};

// Passes over a member's headers. Throws BadSample, at the header that is at fault.
Header read_header(Stream& stream) {
  Header result;
  bool is_sparse = false;
  while (true) {
    const uint8_t* block = stream.peek(kBlock);
    if (block == nullptr) throw BadSample("it is cut off inside a header");
    if (!is_header(block)) throw BadSample("the checksum of its header is wrong");
    const char type = static_cast<char>(block[156]);
    const int64_t size = size_in(block);
    const bool extends = type == 'x' || type == 'g' || type == 'L' || type == 'K';
    if (size < 0 || (extends && size > kLargestExtension)) throw BadSample("its size is false");
    if (!extends) {
      if (result.name.empty()) result.name = name_in(block);
      if (result.size < 0) result.size = size;
      if (type >= '1' && type <= '6') result.size = 0;  // links, devices and folders have no data
      result.is_file = (type == '0' || type == '\0' || type == '7') && !is_sparse;
      result.is_entry =
          type != '5' && type != 'V' && !result.name.empty() && result.name.back() != '/';
      size_t start = 0;
      while (result.name.compare(start, 2, "./") == 0) start += 2;
      result.name.erase(0, start);
      stream.skip(kBlock);
      return result;
    }
    block = stream.peek(kBlock + padded(size));
    if (block == nullptr) throw BadSample("it is cut off inside a header");
    const std::string_view text(reinterpret_cast<const char*>(block + kBlock), size);
    if (type == 'L') result.name = text.substr(0, text.find('\0'));
    if (type == 'g') result.comment = pax_value(text, "comment").value_or("");
    if (type == 'x') {
      if (const auto path = pax_value(text, "path"))
        result.name = path->substr(0, path->find('\0'));
      if (const auto given = pax_value(text, "size")) {
        result.size = number_in(*given, 10);
        if (result.size < 0) throw BadSample("its size is false");
      }
      is_sparse = text.find(" GNU.sparse.") != std::string_view::npos;
    }
    stream.skip(static_cast<int64_t>(kBlock) + padded(size));
    if (type == 'g') {  // it stands alone
      result.size = 0;
      return result;
    }
  }
}

bool is_blank(const uint8_t* block) {
  return block != nullptr && std::all_of(block, block + kBlock, [](uint8_t b) { return b == 0; });
}

bool find_header(Stream& stream) {
  while (const uint8_t* block = stream.peek(kBlock)) {
    if (is_header(block)) return true;
    stream.skip(kBlock);
  }
  stream.skip_to_end();
  return false;
}

void scan_member(FileStream& stream, Entries& entries) {
  const int64_t start = stream.position();
  std::string cause;
  try {
    const Header header = read_header(stream);
    const int64_t size = padded(header.size);
    if (static_cast<uint64_t>(stream.position() - start + size) > kLargestEntry ||
        !stream.may_hold(size)) {
      cause = "it is cut off or too large: it claims " + std::to_string(header.size) + " bytes";
    } else if (!stream.skip(size)) {
      cause = cut_off_at(stream.position());
    } else {
      if (!header.comment.empty()) entries.comment = header.comment;
      if (!header.is_entry) return;
      entries.add(start, stream.position());
      entries.names.append(header.name).push_back('\0');
      return;
    }
  } catch (const BadSample& bad) {
    if (bad.error_number != 0) throw;
    cause = bad.what();
    stream.skip(kBlock);
  }
  const bool found = find_header(stream);
  entries.add_damage(start, cause + resuming_at(stream.position(), found));
  entries.names.push_back('\0');
}

}  // namespace

bool is_header(const uint8_t* block) {
  int sum = 0, high_bytes = 0;
  for (size_t i = 0; i < kBlock; ++i) {
    sum += block[i];
    high_bytes += block[i] >> 7;
  }
  for (size_t i = 148; i < 156; ++i) sum += ' ' - block[i];
  const int64_t stored = number_in(text_at(block + 148, 8), 8);
  // Some old archivers summed signed bytes.
  return stored > 0 && (stored == sum || stored == sum - 256 * high_bytes);
}

// Blank blocks end an archive, but another may follow, as after `cat a.tar b.tar`.
void scan(FileStream& stream, Entries& entries) {
  bool is_closed = false;
  while (stream.peek(1) != nullptr) {
    if (is_closed && stream.peek(kBlock) == nullptr && *stream.peek(1) == 0) {
      stream.skip(1);
    } else if (is_blank(stream.peek(kBlock))) {
      is_closed = stream.skip(kBlock);
    } else {
      is_closed = false;
      scan_member(stream, entries);
    }
  }
  if (!is_closed && !entries.ends_in_damage()) {
    entries.add_damage(stream.position(),
                       cut_off_at(stream.position()) + ", without the archive's end marker");
    entries.names.push_back('\0');
  }
}

std::vector<Member> members(const Bytes& run) {
  std::vector<Member> found;
  Stream stream(run.data, run.size);
  while (stream.peek(1) != nullptr) {
    if (is_blank(stream.peek(kBlock))) {
      stream.skip(kBlock);
      continue;
    }
    Header header = read_header(stream);
    const Bytes data{run.owner, run.data + stream.position(), static_cast<size_t>(header.size)};
    if (!stream.skip(padded(header.size))) {
      throw BadSample("its header has changed since the file was indexed");
    }
    if (header.is_entry) found.push_back({std::move(header.name), header.is_file, data});
  }
  return found;
}

}  // namespace batchfeed::tar
