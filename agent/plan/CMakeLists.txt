kvferry_library(kvferry_plan
  SOURCES cover.cc description.cc element.cc eraser.cc form.cc geometry.cc
          match.cc offered_slots.cc overlap.cc plan.cc steps.cc survey.cc table.cc walk.cc
  PUBLIC kvferry_base kvferry_kernels kvferry_proto absl::flat_hash_map
  PRIVATE hurray::hurray absl::flat_hash_set PkgConfig::xxhash)
