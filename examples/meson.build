executable('keys', 'keys.c', dependencies: roced_verbs_dep)
