#include "agent/core/ticket.h"

#include <openssl/evp.h>
#include <xxhash.h>

#include <bit>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "agent/base/status.h"

namespace kvferry::core {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kMaxBytes = 512;
constexpr std::string_view kTicketPrefix = "kvf1/";
constexpr std::string_view kIssuerPrefix = "kvi1/";

template <typename T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// HMAC-SHA-256. Each thread keeps a context, since OpenSSL's single call looks
// its digest up each time, which with cold caches takes half of an offer's
// time.
template <typename T>
T Mac(const Issuer& issuer, std::string_view message) {
  thread_local const std::unique_ptr<EVP_MAC_CTX, decltype(&EVP_MAC_CTX_free)>
      context(
          [] {
            static EVP_MAC* const hmac =
                EVP_MAC_fetch(nullptr, "HMAC", nullptr);
            EVP_MAC_CTX* made = EVP_MAC_CTX_new(hmac);
            std::string name = "SHA256";
            const std::array settings = {
                OSSL_PARAM_construct_utf8_string("digest", name.data(), 0),
                OSSL_PARAM_construct_end()};
            EVP_MAC_CTX_set_params(made, settings.data());
            return made;
          }(),
          EVP_MAC_CTX_free);
  std::array<uint8_t, 32> digest;
  if (EVP_MAC_init(context.get(), issuer.secret.data(), issuer.secret.size(),
                   nullptr) != 1 ||
      EVP_MAC_update(context.get(),
                     reinterpret_cast<const uint8_t*>(message.data()),
                     message.size()) != 1 ||
      EVP_MAC_final(context.get(), digest.data(), nullptr, digest.size()) !=
          1) {
    std::abort();  // A guessable ticket would be worse.
  }
  T result;
  std::memcpy(result.data(), digest.data(), result.size());
  return result;
}

template <typename... Fields>
std::string Spell(std::string_view prefix, const Origin& origin,
                  const Fields&... fields) {
  const std::string head = Cat(prefix, origin.address.ToString(), "/");
  std::string body = Cat(BytesOf(origin.incarnation), BytesOf(origin.pool),
                         BytesOf(fields)...);
  const std::string checked = head + body;
  body += BytesOf(XXH32(checked.data(), checked.size(), 0));
  return head + absl::WebSafeBase64Escape(body);
}

// The caller checks the checksum, by writing the fields out again.
template <typename... Fields>
bool Read(std::string_view text, std::string_view prefix, Origin& origin,
          Fields&... fields) {
  const size_t slash = text.find('/', prefix.size());
  if (!text.starts_with(prefix) || slash == std::string_view::npos) {
    return false;
  }
  const auto address =
      Address::Parse(text.substr(prefix.size(), slash - prefix.size()));
  std::string body;
  if (!address.ok() ||
      !absl::WebSafeBase64Unescape(ForAbsl(text.substr(slash + 1)), &body) ||
      body.size() != sizeof origin.incarnation + sizeof origin.pool +
                         (sizeof fields + ...) + sizeof(XXH32_hash_t)) {
    return false;
  }
  origin.address = *address;
  const char* next = body.data();
  const auto take = [&](auto& field) {
    std::memcpy(&field, next, sizeof field);
    next += sizeof field;
  };
  take(origin.incarnation);
  take(origin.pool);
  (take(fields), ...);
  return true;
}

std::string_view Trim(std::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace(ForAbsl(text));
  return {trimmed.data(), trimmed.size()};
}

// Shows too little of the text to give a secret away.
absl::Status Broken(std::string_view what, std::string_view prefix,
                    std::string_view text, std::string_view fix) {
  const bool newer = text.size() > 4 && text.starts_with(prefix.substr(0, 3)) &&
                     text[3] != prefix[3] && text[4] == '/';
  return Invalid("the ", what, " that starts \"", Printable(text.substr(0, 12)),
                 "\" (", text.size(), " bytes) ",
                 newer ? "is of a version that this kvferry does not know"
                 : text.starts_with(prefix) ? "is cut short or damaged"
                                            : Cat("is not a kvferry ", what),
                 "; ", fix);
}

}  // namespace

absl::StatusOr<Ticket> Ticket::Parse(std::string_view text) {
  if (text.size() <= kMaxBytes) {
    text = Trim(text);
    Ticket ticket;
    uint8_t named = 0;
    if (Read(text, kTicketPrefix, ticket.origin, named, ticket.key,
             ticket.proof)) {
      ticket.named = named != 0;
      if (ticket.ToString() == text) return ticket;
    }
  }
  return Broken("ticket", kTicketPrefix, text, "pass offer.ticket unchanged");
}

std::string Ticket::ToString() const {
  return Spell(kTicketPrefix, origin, static_cast<uint8_t>(named), key, proof);
}

absl::StatusOr<Issuer> Issuer::Parse(std::string_view text) {
  if (text.size() <= kMaxBytes) {
    text = Trim(text);
    Issuer issuer;
    if (Read(text, kIssuerPrefix, issuer.origin, issuer.secret) &&
        issuer.ToString() == text) {
      return issuer;
    }
  }
  return Broken("issuer", kIssuerPrefix, text, "pass pool.issuer unchanged");
}

std::string Issuer::ToString() const {
  return Spell(kIssuerPrefix, origin, secret);
}

Ticket Issuer::Named(std::string_view name) const {
  const auto key = Mac<Key>(*this, Cat("k", name));
  return {origin, true, key, Prove(key, true)};
}

Ticket Issuer::Unnamed(const Key& random) const {
  return {origin, false, random, Prove(random, false)};
}

Proof Issuer::Prove(const Key& key, bool named) const {
  return Mac<Proof>(*this, Cat(named ? "n" : "u", BytesOf(key)));
}

}  // namespace kvferry::core
