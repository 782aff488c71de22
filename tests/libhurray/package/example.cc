// Saves two rows of a matrix, and maps them back.
#include <iostream>

#include "hurray/file.h"

int main() {
  const auto matrix =
      hurray::Tensor::Zeros(hurray::ElementType::kBFloat16, {4, 8});
  const hurray::Tensor rows = matrix.value().Slice(0, 1, 3).value();
  const absl::Status saved = hurray::Save("rows.hrry", {{"rows", rows}});
  const auto file = saved.ok() ? hurray::File::Open("rows.hrry") : saved;
  if (!file.ok()) {
    std::cerr << file.status() << "\n";
    return 1;
  }
  std::cout << *file->Get("rows").value().nbytes() << " bytes\n";
}
