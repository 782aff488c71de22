// Where a host's cores lie: near which devices, and behind which caches.
#ifndef KVFERRY_AGENT_BASE_NUMA_H_
#define KVFERRY_AGENT_BASE_NUMA_H_

#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace kvferry {

// The CPUs that this process may use, and that are local to a PCI device. All
// that it may use, where none is or sysfs does not say.
inline cpu_set_t CpusNear(const std::string& pci_address,
                          const std::string& sysfs = "/sys") {
  cpu_set_t allowed = {};
  cpu_set_t near = {};
  sched_getaffinity(getpid(), sizeof allowed, &allowed);
  // Such as "0-15,32-47".
  std::ifstream list(sysfs + "/bus/pci/devices/" + pci_address +
                     "/local_cpulist");
  for (unsigned first = 0; list >> first; list.ignore()) {
    unsigned last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (; first <= last && first < CPU_SETSIZE; ++first) CPU_SET(first, &near);
  }
  CPU_AND(&near, &near, &allowed);
  return CPU_COUNT(&near) > 0 ? near : allowed;
}

// Whether all of the host's cores share one third-level cache.
inline bool CoresShareOneCache(const std::string& sysfs = "/sys") {
  const std::string cpus = sysfs + "/devices/system/cpu/";
  std::string online;
  std::string sharing;
  return std::ifstream(cpus + "online") >> online &&
         std::ifstream(cpus + "cpu0/cache/index3/shared_cpu_list") >> sharing &&
         sharing == online;
}

// Binds this thread for as long as it lives.
class OnCpus {
 public:
  explicit OnCpus(const cpu_set_t& cpus) {
    sched_getaffinity(0, sizeof before_, &before_);
    sched_setaffinity(0, sizeof cpus, &cpus);
  }
  OnCpus(const OnCpus&) = delete;
  ~OnCpus() { sched_setaffinity(0, sizeof before_, &before_); }

 private:
  cpu_set_t before_ = {};
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_NUMA_H_
