// How a caller ends a call that blocks.
#ifndef KVFERRY_INTERRUPTED_H_
#define KVFERRY_INTERRUPTED_H_

#include <functional>

namespace kvferry {

// Polled on the calling thread about 20 times a second while a call blocks.
// Returning true ends the call with kCancelled.
using Interrupted = std::function<bool()>;

}  // namespace kvferry

#endif  // KVFERRY_INTERRUPTED_H_
