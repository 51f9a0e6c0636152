#include "sim/machine/async_readers.h"

#include "sim/machine/races/race_report.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {

void AsyncReaders::start(const Access& read) {
  for (int lane : EachLane(read.lanes)) {
    Chunk& chunk = chunks_[read.address[lane] / kMaxAccessBytes];
    ++chunk.reads, chunk.read_site = read.site, chunk.reader = read.thread_of(lane);
    if (!chunk.written) continue;
    if (ordering_.is_proxy_fenced(chunk.writer, chunk.written)) {
      chunk.written = 0;
      continue;
    }
    block_.report(FindingKind::SharedRace, read.site, chunk.reader, read.address[lane],
                  text({"an asynchronous read of shared memory can miss the write by ",
                        thread_name(block_.launch, chunk.writer), " at ",
                        block_.launch.listing.locate(chunk.write_site),
                        ": a fence.proxy.async between them is missing"}));
  }
}

void AsyncReaders::end(const Access& read) {
  for (int lane : EachLane(read.lanes)) --chunks_[read.address[lane] / kMaxAccessBytes].reads;
}

void AsyncReaders::note_store(const BlockContext& writer, const Access& store, LaneMask changing) {
  const bool needs_fence = &writer == &block_ && !(store.traits & kAsync);
  for (int lane : EachLane(changing)) {
    Chunk& chunk = chunks_[store.address[lane] / kMaxAccessBytes];
    chunk.written = needs_fence ? ordering_.now() : 0;
    chunk.write_site = store.site, chunk.writer = store.thread_of(lane);
    if (!chunk.reads) continue;
    writer.report(
        FindingKind::AsyncCopyNotAwaited, store.site, chunk.writer, store.address[lane],
        text({"a shared write of ", store.size, " bytes comes before ",
              thread_name(block_.launch, chunk.reader), " has waited for its asynchronous read at ",
              block_.launch.listing.locate(chunk.read_site)}));
  }
}

}  // namespace kernelproof::sim
