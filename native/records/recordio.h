// MXNet's RecordIO framing. A record is one or more parts, each a magic number, a word of flag and
// length, and bytes padded to a multiple of 4. Writers split a record wherever it holds the magic
// number at such a multiple, so every one that is found there starts a part.
#pragma once

#include "io/stream.h"
#include "records/entries.h"

namespace batchfeed::recordio {

// The stream must be of a plain file.
void scan(FileStream& stream, Entries& entries);

// The payload of a whole record, with its parts joined. Throws BadSample.
Bytes payload(const Bytes& frame);

}  // namespace batchfeed::recordio
