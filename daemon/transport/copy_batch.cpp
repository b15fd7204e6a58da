#include "daemon/transport/copy_batch.h"

#include <algorithm>
#include <utility>

#include "daemon/transport/key_access.h"

namespace roced::transport {
namespace {

using memory::Backing;
using memory::Transfer;

void report_lost_write(Context& context, const CopyBatch::Writer& writer, const keys::Access& whole) {
  QueuePair& qp = *writer.qp;
  if (writer.whole == nullptr) {
    *writer.message = keys::Generation::kNever;
    return;
  }
  record_refusal(context, qp, keys::Action::kRemoteWrite, keys::Refusal::kMemoryGone, whole);
  if (!qp.is_reliable()) return context.drop(wire::Drop::kRefusedMessage);
  qp.responder.fault = {Fault::kAccess, writer.psn};  // any other fault is of a later packet
}

}  // namespace

const uint8_t* CopyBatch::view_copied(const Backing& backing, uint64_t offset, size_t bytes, uint64_t granted) {
  const auto is_next = [&] {
    if (!has_read_ahead()) return false;
    const Stretch& next = ahead_[next_ahead_];
    return next.backing == &backing && next.offset == offset && next.bytes >= bytes;
  };
  if (!is_next()) {
    const Stretch wanted{&backing, offset, std::min<uint64_t>({granted, budget_, buffer_.size()})};
    if (wanted.bytes <= bytes) return nullptr;
    read_ahead({&wanted, 1});
    if (!is_next()) return nullptr;
  }
  Stretch& next = ahead_[next_ahead_];
  next.offset += bytes;
  if ((next.bytes -= bytes) == 0) next_ahead_++;
  return &buffer_[std::exchange(used_, used_ + bytes)];
}

// It stops at the first part that is mapped or gone, and leaves that to be found out packet by packet.
void CopyBatch::read_ahead(std::span<const Stretch> stretches) {
  ahead_.clear();
  next_ahead_ = used_ = 0;
  Transfer transfer;
  size_t size = 0;
  for (const Stretch& stretch : stretches) {
    const size_t wanted = std::min(stretch.bytes, std::min(budget_, buffer_.size()) - size);
    size_t bytes = 0;
    while (bytes < wanted && transfer.pieces.size() < Transfer::kMaxPieces) {
      const Backing::Part part = stretch.backing->part_at(stretch.offset + bytes, wanted - bytes);
      if (part.host != nullptr || part.owner == nullptr) break;
      if (size + bytes != 0 && transfer.process != part.owner->process) break;
      transfer.process = part.owner->process;
      transfer.pieces.push_back({part.address, &buffer_[size + bytes], part.bytes});
      bytes += part.bytes;
    }
    if (bytes != 0) ahead_.push_back({stretch.backing, stretch.offset, bytes});
    size += bytes;
    if (bytes != stretch.bytes) break;
  }
  if (size == 0 || !transfer.run_whole()) ahead_.clear();
}

bool CopyBatch::write_parts(Context& context, const Backing& backing, uint64_t offset, std::span<const uint8_t> in,
                            const Writer& writer) {
  const bool faulted = writer.qp->responder.fault.has_value();
  const auto has_failed = [&] {
    return *writer.message == keys::Generation::kNever || writer.qp->responder.fault.has_value() != faulted;
  };
  ahead_.clear();
  while (!in.empty()) {
    const Backing::Part part = backing.part_at(offset, in.size());
    if (part.host != nullptr || part.owner == nullptr || writes_.process != part.owner->process ||
        writes_.pieces.size() + Transfer::kPiecesOfOneWrite > Transfer::kMaxPieces ||
        used_ + part.bytes > buffer_.size()) {
      flush(context);
    }
    if (has_failed() || (part.host == nullptr && part.owner == nullptr && !part.null)) return false;

    const bool last = part.bytes == in.size() && !writer.more;
    if (part.host != nullptr) memory::place(part.host, in.data(), part.bytes, last);
    if (part.owner != nullptr) {
      if (!holds_writes()) used_ = 0;
      memory::copy(&buffer_[used_], in.data(), part.bytes);
      writes_.process = part.owner->process;
      const bool goes_on =
          holds_writes() && waiting_.back().writer.more && waiting_.back().writer.message == writer.message;
      if (!writes_.add_write({part.address, &buffer_[used_], part.bytes}, last, goes_on) && writer.watched)
        writes_.process.report_torn_write();
      used_ += part.bytes;
      if (goes_on) waiting_.pop_back();
      waiting_.push_back({writer, writer.whole != nullptr ? *writer.whole : keys::Access{}, writes_.pieces.size()});
      if (part.host != nullptr) flush(context);  // the library may be comparing the two just now
    }
    offset += part.bytes;
    in = in.subspan(part.bytes);
  }
  if (!writer.may_wait()) flush(context);
  return !has_failed() && backing.is_intact();
}

// After a failure the other QPs' writes go on, and the later ones of the same QP are dropped.
void CopyBatch::write_out(Context& context) {
  while (holds_writes()) {
    const size_t done = writes_.run();
    if (done == writes_.pieces.size()) break;
    const auto failed = std::ranges::find_if(waiting_, [&](const Waiting& one) { return one.end > done; });
    const QueuePair* qp = failed->writer.qp;
    report_lost_write(context, failed->writer, failed->whole);

    size_t pieces = 0, kept = 0, start = failed->end;
    for (auto next = failed + 1; next != waiting_.end(); ++next) {
      const Waiting one = *next;
      const size_t first = std::exchange(start, one.end);
      if (one.writer.qp == qp) {
        if (one.writer.whole == nullptr) *one.writer.message = keys::Generation::kNever;
        continue;
      }
      for (size_t piece = first; piece != one.end; piece++) writes_.pieces[pieces++] = writes_.pieces[piece];
      waiting_[kept++] = {one.writer, one.whole, pieces};
    }
    writes_.pieces.resize(pieces);
    waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(kept), waiting_.end());
  }
  waiting_.clear();
  writes_.pieces.clear();
}

}  // namespace roced::transport
