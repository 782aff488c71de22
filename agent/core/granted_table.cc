#include "agent/core/granted_table.h"

#include <algorithm>
#include <cstring>

#include "agent/base/status.h"
#include "agent/plan/table.h"

namespace kvferry::core {
namespace {

absl::Status TableMisfit() {
  return absl::DataLossError("the source's block table does not fit its pool");
}

}  // namespace

absl::StatusOr<GrantedTable> GrantedTable::From(const v1::Grant& grant,
                                                const plan::Geometry& source) {
  if (grant.first_token() < 0 || grant.first_token() > grant.tokens() ||
      grant.tokens() > plan::kMaxTokens) {
    return absl::DataLossError(Cat("the source offers the impossible tokens ",
                                   grant.first_token(), " to ",
                                   grant.tokens()));
  }
  GrantedTable result;
  result.source_ = &source;
  const auto [first, end] =
      source.EntriesFor(grant.first_token(), grant.tokens());
  if (!AllowsReadInPlace(grant) || end == 0) {
    result.table_ = std::make_shared<std::vector<int32_t>>();
    return result;
  }
  result.serial_ = grant.serial();
  result.first_ = first;
  if (end > plan::kMaxTableEntries) return TableMisfit();
  if (!grant.in_place()) {
    result.missing_ = end - result.first_;
    return result;
  }
  if (grant.pages_size() != end - result.first_) return TableMisfit();
  result.table_ = std::make_shared<std::vector<int32_t>>(result.first_, -1);
  result.table_->insert(result.table_->end(), grant.pages().begin(),
                        grant.pages().end());
  KVFERRY_RETURN_IF_ERROR(result.Check({0, grant.pages_size()}));
  return result;
}

Table GrantedTable::Upto(int64_t token) const {
  return missing_ == 0 ||
                 first_ + received_.prefix() >= source_->EntriesFor(0, token).to
             ? table_
             : nullptr;
}

v1::Fetch GrantedTable::Fetch(bool digests) {
  digests_ = digests;
  table_ = std::make_shared<std::vector<int32_t>>(first_ + missing_, -1);
  v1::Fetch fetch;
  fetch.set_serial(serial_);
  fetch.set_table(true);
  fetch.set_verify(digests);
  return fetch;
}

absl::Status GrantedTable::OnChunk(const Chunk& chunk) {
  if (!fetching()) return absl::OkStatus();
  const plan::Slice& entries = chunk.header.slice;
  if (entries.from < 0 || entries.from >= entries.to ||
      entries.to > std::ssize(*table_) - first_ ||
      (entries.to - entries.from) * sizeof(int32_t) != chunk.payload.size()) {
    return TableMisfit();
  }
  if (digests_) KVFERRY_RETURN_IF_ERROR(CheckDigest(chunk));
  if (!received_.Add(entries)) return absl::OkStatus();
  std::memcpy(&(*table_)[first_ + entries.from], chunk.payload.data(),
              chunk.payload.size());
  KVFERRY_RETURN_IF_ERROR(Check(entries));
  missing_ -= entries.to - entries.from;
  return absl::OkStatus();
}

absl::Status GrantedTable::Check(const plan::Slice& entries) const {
  const auto first = table_->begin() + first_;
  const bool valid = std::all_of(
      first + entries.from, first + entries.to,
      [&](int32_t page) { return page >= 0 && page < source_->pages; });
  return valid ? absl::OkStatus() : TableMisfit();
}

}  // namespace kvferry::core
