name: imkl
