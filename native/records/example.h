// TensorFlow's Example and SequenceExample, read by the rules of protocol buffers: the last entry
// of a name wins, as does the last kind; runs of one kind add up; unknown fields are skipped.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace batchfeed::example {

enum class Kind : uint8_t { none, bytes, floats, integers };

// A feature's name, and whether it is one of a SequenceExample's feature lists.
using Name = std::pair<std::string, bool>;

// One Feature message. A plain feature has one, and a feature list any number.
struct Step {
  size_t row;
  uint32_t column;
  Kind kind;
  size_t count;
};

// The values of some records, row after row and column after column.
struct alignas(64) Parsed {
  std::vector<Step> steps;
  std::vector<std::string_view> bytes;  // these point into the record
  std::vector<float> floats;
  std::vector<int64_t> integers;
};

class Parser {
 public:
  // If `strict`, a record with another name is a BadSample.
  Parser(std::vector<Name> names, bool strict);
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;

  using Entries = std::vector<std::string_view>;  // scratch memory, to be reused from row to row

  // Adds a record's values, or throws BadSample and adds none. Any thread may call it.
  void parse(std::string_view record, size_t row, Parsed& parsed, Entries& entries) const;

 private:
  void add_entries(std::string_view record, size_t row, Parsed& parsed, Entries& entries) const;

  // The number of names, if it is none of them.
  size_t column_of(std::string_view name, bool is_list) const;

  std::vector<Name> names_;
  bool strict_;
  std::unordered_map<std::string_view, uint32_t> columns_[2];  // of features, and of lists
};

// Adds the record's names to `names`. Throws BadSample.
void list_names(std::string_view record, std::vector<Name>& names);

}  // namespace batchfeed::example
