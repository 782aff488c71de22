// What cannot be freed yet, because a peer still has a hold on it.
#ifndef KVFERRY_AGENT_BASE_KEEP_H_
#define KVFERRY_AGENT_BASE_KEEP_H_

#include <functional>

namespace kvferry {

// Keeps `needed`, and so what it has captured, until it says false: even past
// the end of its agent. It is asked now, and then four times a second on a
// thread that lives only while something is kept, and that destroys it.
void KeepWhile(std::function<bool()> needed);

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_KEEP_H_
