#include "warp_requests.h"

#include <algorithm>
#include <bitset>
#include <unordered_map>

#include "core.h"
#include "model/simt_machine.h"
#include "threads.h"

namespace stand_in {

bool counts_requests = false;

namespace {

constexpr size_t kLineBytes = 128;

// One load or store instruction.
struct Site {
  int thread = kNoThread;
  size_t runs = 0;                                 // by that thread
  std::vector<uintptr_t> last_lines;               // of each request
  std::vector<std::pair<size_t, uintptr_t>> uses;  // a request and a line
};

std::unordered_map<uintptr_t, Site> sites;
std::vector<Site*> open_sites;
std::bitset<kMaxThreads> has_accessed;
std::array<uint64_t, kMaxThreads / kWarpSize> requests_of_warp;

}  // namespace

void forget_requests() {
  sites.clear();
  open_sites.clear();
  has_accessed.reset();
  requests_of_warp.fill(0);
}

void add_to_request(uintptr_t caller, uintptr_t address, size_t bytes) {
  Site& site = sites[caller];
  if (site.thread == kNoThread) open_sites.push_back(&site);
  if (site.thread != running_thread) {
    site.thread = running_thread;
    site.runs = 0;
    core.counts.threads += !has_accessed[running_thread];
    has_accessed[running_thread] = true;
  }
  const size_t request = site.runs++;
  if (request == site.last_lines.size()) site.last_lines.push_back(0);
  for (uintptr_t line = address / kLineBytes; line * kLineBytes < address + bytes; ++line) {
    if (line != site.last_lines[request]) site.uses.emplace_back(request, line);
    site.last_lines[request] = line;
  }
}

void close_requests(int warp) {
  Counts& counts = core.counts;
  for (Site* site : open_sites) {
    std::sort(site->uses.begin(), site->uses.end());
    counts.transactions += std::unique(site->uses.begin(), site->uses.end()) - site->uses.begin();
    counts.warp_requests += site->last_lines.size();
    requests_of_warp[warp] += site->last_lines.size();
    site->thread = kNoThread;
    site->last_lines.clear();
    site->uses.clear();
  }
  open_sites.clear();
  counts.busiest_warp_requests = std::max(counts.busiest_warp_requests, requests_of_warp[warp]);
}

}  // namespace stand_in
